"""Run a page's code blocks in order, in the working folder: ``python tests/doc_blocks.py PAGE``."""

import re
import shlex
import sys
from pathlib import Path
from unittest import mock

from sb3_pg_extras.cli import main, make_parser

#: Added to a command, where they replace the page's own budget.
SMALL = {
    "train": "-n 300",
    "compare": "-n 300 --n-seeds 1 --eval-episodes 1 -j 1",
    "zoo train": "-n 300 --eval-freq 100 --eval-episodes 1 --n-trials 1 --no-optim-plots",
    "zoo enjoy": "-n 100",
}


def blocks(page):
    return re.findall(r"```(python|bash|yaml)\n(.*?)```", Path(page).read_text(encoding="utf-8"), re.DOTALL)


def run_page(page):
    """A block whose first line names a file becomes that file. Of the shell's lines, those of ``sb3-pg`` are run."""
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.(?:py|yml))\n", text):
            Path(named[1]).write_text(text, encoding="utf-8")
        elif language == "bash":
            for line in re.split(r"\n|&&", text):
                run_command(shlex.split(line, comments=True))
        else:
            assert language == "python", "Name a yaml block's file in a comment, and use it in a command"
            # One block is a script that hands its arguments to the zoo.
            with mock.patch.object(sys, "argv", ["script", "--algo", "enac", "--env", "CartPole-v1", "-n", "100"]):
                exec(compile(text, str(page), "exec"), {"__name__": "__main__"})


def run_command(words):
    if words[:1] != ["sb3-pg"]:
        return
    if "--scheduler" in words:  # Its address stands for the reader's own; test_cluster.py starts a real one.
        make_parser().parse_args(words[1:])
        return
    small = SMALL.get(" ".join(words[1:3]), SMALL.get(words[1], ""))
    assert main([*words[1:], *small.split()]) == 0, words


if __name__ == "__main__":
    run_page(sys.argv[1])
