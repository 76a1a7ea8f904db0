"""Settings and the parsers for their values. The keys are public; these modules are not.

Nothing is imported here, so that `Client` can check a name without loading pydantic.
"""
