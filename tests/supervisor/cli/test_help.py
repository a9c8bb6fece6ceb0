"""Every help page of the three programs says what, with what, and how."""

import itertools
import shlex

import click
import pytest
from click.testing import CliRunner

from apkg_tools.cli import main as apkg
from par_supervisor.cli import main as par_supervisor
from par_worker.cli import main as par_worker

PROGRAMS = {"apkg": apkg, "par-supervisor": par_supervisor, "par-worker": par_worker}


def walk(path, command):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(f"{path} {name}", command.get_command(context, name))


COMMANDS = dict(itertools.chain.from_iterable(itertools.starmap(walk, PROGRAMS.items())))


def examples_of(command):
    """The words of each, without variables in front or a redirection behind."""
    for line in (command.epilog or "").splitlines()[2:]:
        words = itertools.dropwhile(lambda word: "=" in word, shlex.split(line))
        yield list(itertools.takewhile(lambda word: word not in ("<", ">"), words))


@pytest.mark.parametrize("path", COMMANDS)
def test_the_page_describes_the_command_and_each_parameter_and_has_an_example(path):
    program, *words = path.split()
    command = COMMANDS[path]
    shown = CliRunner().invoke(PROGRAMS[program], [*words, "-h"], prog_name=program)
    assert shown.exit_code == 0 and command.epilog.splitlines()[2].strip() in shown.output
    # Click cuts a longer first sentence short in the list of commands.
    assert not words or command.get_short_help_str(62) == command.get_short_help_str(1000) != ""
    assert [each.name for each in command.params if not (each.help or "").partition("[")[0]] == []
    assert path.split() in [example[: len(words) + 1] for example in examples_of(command)]


@pytest.mark.parametrize("path", COMMANDS)
def test_the_examples_fit_the_commands_that_they_name(path):
    for words in examples_of(COMMANDS[path]):
        if words[0] == "curl":
            continue
        length = 3 if " ".join(words[:3]) in COMMANDS else 2
        command = COMMANDS[" ".join(words[:length])]
        parser = command.make_parser(click.Context(command))
        given, left_over, _ = parser.parse_args(words[length:])
        required = [given[each.name] for each in command.params if each.required]
        assert not left_over and all(isinstance(each, str | tuple) for each in required), words
