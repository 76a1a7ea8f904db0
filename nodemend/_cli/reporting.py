"""`report` and `audit`."""

import sys
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option, Typer

from nodemend import _arguments as arguments
from nodemend import _csv
from nodemend._cli import display, options, reports
from nodemend._cli.options import Config, Context, Limit, Pools, RedisUrl, Server, Since, Until
from nodemend._errors import InvalidInputError

app = Typer()

_PANEL = "Show"


class Format(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"


_Output = Annotated[Format, Option("--output", "-o", case_sensitive=False, help="How to print.")]


@app.command(rich_help_panel=_PANEL)
def report(
    since: Since = None,
    until: Until = None,
    pool: Pools = None,
    table: Annotated[
        _csv.ReportTable | None, Option(case_sensitive=False, help="With -o csv: which one.", show_default="pools")
    ] = None,
    output: _Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Availability, GPU-hours lost, repairs, causes and the worst machines; by default of the last 30 days."""
    start, end, pools = arguments.when("--since", since), arguments.when("--until", until), options.words(pool)
    if table and output is not Format.csv:
        raise InvalidInputError("--table goes with -o csv; the other formats have every table")
    client = options.client(redis_url, config, context, server)
    found = client.report(since=start, until=end, pools=pools)
    if output is Format.json:
        display.print_json(found.to_dict())
    elif output is Format.csv:
        sys.stdout.buffer.write(_csv.of_a_report(found, table or "pools"))
        reports.warn_of(found.gaps)
    else:
        display.out.print(reports.report(found))
    reports.warn_of_unknown(client, set(pools) - {one.pool for one in found.pools})


@app.command(rich_help_panel=_PANEL)
def audit(
    node: Annotated[str | None, Argument(help="Only this node's.")] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="Only this user's.")] = None,
    answer: Annotated[list[str] | None, Option(metavar="WORD", help="Such as forbidden. Repeatable.")] = None,
    since: Since = None,
    until: Until = None,
    pool: Pools = None,
    limit: Limit = 50,
    output: _Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Who asked for what, when, why, and with what answer; newest first."""
    node, answers = None if node is None else options.node_name(node), arguments.answers(options.words(answer))
    start, end = arguments.when("--since", since), arguments.when("--until", until)
    client = options.client(redis_url, config, context, server)
    found = client.audit(
        node, user=user, since=start, until=end, answers=answers, pools=options.words(pool), limit=limit + 1
    )
    shown = found[:limit]
    if output is Format.json:
        display.print_json([entry.to_dict() for entry in shown])
    elif output is Format.csv:
        sys.stdout.buffer.writelines(_csv.encode(_csv.AUDIT_COLUMNS, [(entry.to_dict() for entry in shown)]))
    else:
        display.out.print(reports.audit(shown))
    if user and not found:
        display.aside("--user takes the whole name, such as system:serviceaccount:default:training.")
    reports.warn_of_unknown(client, set(options.words(pool)) - {entry.pool for entry in found})
    if len(found) > limit:
        display.aside(f"Only the newest {limit} are shown; --limit shows more.")
    reports.warn_of(client.gaps(since=shown[-1].at if len(found) > limit else start, until=end))
