"""`help`."""

import click


@click.command()
@click.argument("names", metavar="[COMMAND]...", nargs=-1)
@click.pass_context
def help(context: click.Context, names: tuple[str, ...]) -> None:
    """List the commands, or describe one."""
    context = context.find_root()
    for name in names:
        group = context.command
        command = group.get_command(context, name) if isinstance(group, click.Group) else None
        if command is None:
            raise click.UsageError(f"No such command {name!r}.", context)
        context = click.Context(command, context, name)
    click.echo(context.get_help())
