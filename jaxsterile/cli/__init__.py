"""The `jaxsterile` command: arguments in, a library call, a table and files out."""

import errno
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import jaxsterile
from jaxsterile.cli import (
    compare,
    cosmology,
    fit,
    listings,
    posterior,
    sensitivity,
    simulate,
    tension,
    train,
    wilks,
)
from jaxsterile.errors import JaxsterileError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("fit")(fit.command)
app.command("wilks")(wilks.command)
app.command("tension")(tension.command)
app.command("sensitivity")(sensitivity.command)
app.command("posterior")(posterior.command)
app.command("simulate")(simulate.command)
app.command("train")(train.command)
app.command("compare")(compare.command)
app.command("cosmology")(cosmology.command)
app.command("experiments")(listings.experiments)
app.command("data")(listings.data)


@app.callback(invoke_without_command=True)
def _before_any_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Global fits of sterile-neutrino data, calibrated by pseudoexperiments."""
    if version or context.invoked_subcommand is None:
        print(f"jaxsterile {jaxsterile.__version__}" if version else context.get_help())
        raise typer.Exit
    jaxsterile.cache_compiled_code()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake gets one line, and no traceback."""
    try:
        return app(args=arguments, prog_name="jaxsterile", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = error.format_message()
    except (JaxsterileError, OSError) as error:
        message = str(error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            message = "the disk is full: make room, and run the same command again to resume"
    except (KeyboardInterrupt, typer.Abort):
        return 130
    print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
    return 2
