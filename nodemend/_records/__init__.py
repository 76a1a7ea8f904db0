"""The stored formats and their versions. Nothing here imports a settings class.

Nothing is imported in this file, so that `Client` can use the formats in Redis without loading pydantic.
"""
