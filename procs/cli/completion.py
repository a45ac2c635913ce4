import click
from click.shell_completion import shell_complete


@click.command("completion", epilog='Example: eval "$(logmq completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that makes SHELL complete logmq's commands and options."""
    shell_complete(ctx.find_root().command, {}, "logmq", "_LOGMQ_COMPLETE", f"{shell}_source")
