"""One log format for our own lines and those of libraries."""

import logging
import sys

import structlog


def configure(*, json: bool) -> None:
    stamped: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    plain = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback)
    renderer = structlog.processors.JSONRenderer() if json else plain
    factory = structlog.WriteLoggerFactory(sys.stderr)
    structlog.configure([*stamped, renderer], logger_factory=factory, cache_logger_on_first_use=True)
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=stamped))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
