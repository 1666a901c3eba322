"""Finding the project's Python files that a job's command leads to."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress

from rte.batch.task.exports import without_comments
from rte.batch.task.program import MAX_SCRIPT_BYTES

_FILE = r"""[^\s"'`=;&|<>()]+\.%s\b(?![.-]\w)"""
_PYTHON_FILE, _SHELL_FILE = _FILE % "py", _FILE % "sh"
_IMPORT = r"""(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import|import[ \t]+([\w., \t]+))"""
_NAMED_MODULE = r"""(?:(?<!\S)-m[ \t]*|(?:import_module|__import__)\(\s*f?["'])([\w.]+)"""

# A job that writes a file, by its plain name, means the one that it has written. A false match
# would let an edit through, so these pass over comments and prose.
_SHELL_WRITES = r"""(?x)
    (?<![-=>]) >>? [ \t]* (\S+)
  | (?: ^ | [;&|({"'] | (?<!\S)(?:then|else|do|srun|-c)[ \t] ) [ \t]* (?:
        (?:cp|mv|ln|rsync) [ \t] [^;&|]*? (\S+) [ \t]* (?=$|[;&|])
      | (?:sed[ \t]+-\w*i\S*|tee|patch) [ \t] ([^;&|]*) )
"""
_PYTHON_WRITES = r"""(?x)
    \bopen\( (["'][^"']+["']) ,[ ]? (?:mode=)? ["'][wxa]
  | \bPath\( (["'][^"']+["']) \)\.write_
"""
_CALLS_A_SHELL = r"\b(?:system|[pP]open|run|call|check_call|check_output)\("


class Project:
    """Finds files by patterns and not by parsing, since one too many does no harm."""

    def __init__(self, directory: str) -> None:
        """`directory` is where the job begins, from the working directory."""
        here = os.path.abspath(directory)
        library = os.path.dirname(os.__file__)
        editable = [e for e in sys.path if "-packages" not in e and not e.startswith(library)]
        self.commands = ""  # all the shell text that has been followed
        self._directories = [here]  # in which the job may run a file
        self._roots = dict.fromkeys([here, f"{here}/src", *filter(os.path.isdir, editable)])
        self._queue: list[str] = []
        self._seen: set[str] = set()
        self._written: set[str] = set()

    def add_script(self, path: str) -> None:
        if os.path.isfile(path):
            folder = os.path.dirname(os.path.realpath(path))
            self._roots |= dict.fromkeys([folder, os.path.dirname(folder)])
            self._add(path)

    def follow_command(self, text: str) -> None:
        self.commands += f"{text}\n"
        if not any(sign in text for sign in (".py", "-m", ".sh")):
            return
        text = text.replace('"', "")
        for word in re.findall(r"\bcd[ \t]+([^\s;&|)]+)", text):
            found = map(os.path.abspath, filter(os.path.isdir, self._meanings(word)))
            self._directories = list(dict.fromkeys([*self._directories, *found]))
        self._roots |= dict.fromkeys(self._directories)
        self._follow_names(text, self._directories[0], is_shell=True)
        for word in re.findall(_SHELL_FILE, "\n".join(_lines(text, ".sh"))):
            for path in self._meanings(word):
                self._follow_shell_script(os.path.abspath(path))

    def gather(self) -> dict[str, bytes]:
        files = {}
        for path in self._queue:  # which grows
            with suppress(OSError):
                with open(path, "rb") as file:
                    files[path] = source = file.read()
                text, folder = source.decode(errors="replace"), os.path.dirname(path)
                self._follow_names(text, folder, is_shell=False)
                for start, listed in re.findall(_IMPORT, text):
                    for words in filter(None, map(str.split, (start or listed).split(","))):
                        self._follow_import(words[0], folder)
        return {path: source for path, source in files.items() if path not in self._written}

    def _follow_shell_script(self, path: str) -> None:
        """One from outside the project, such as a site's setup, says nothing about its files."""
        is_own = path.startswith(tuple(f"{each}/" for each in self._directories))
        if is_own and path not in self._seen and os.path.isfile(path):
            self._seen.add(path)
            with suppress(OSError), open(path, errors="replace") as file:
                self.follow_command(without_comments(file.read(MAX_SCRIPT_BYTES)))

    def _follow_names(self, text: str, folder: str, is_shell: bool) -> None:
        for line in _lines(text, ".py"):
            code = re.sub(r"(^|\s)#.*", "", line)
            writes = re.findall(_PYTHON_WRITES, code)
            if is_shell or re.search(_CALLS_A_SHELL, code):
                writes += re.findall(_SHELL_WRITES, code)
            for word in re.findall(_PYTHON_FILE, " ".join(map(" ".join, writes))):
                self._written |= {
                    os.path.realpath(os.path.join(each, word)) for each in self._directories
                }
            for word in re.findall(_PYTHON_FILE, line):
                for path in (*self._meanings(word), os.path.join(folder, word)):
                    self.add_script(path)
        for module in re.findall(_NAMED_MODULE, text):
            self._follow_import(module, folder)

    def _meanings(self, word: str) -> list[str]:
        """A variable, or a ``$(pwd)`` that has been cut off, may stand for the job's directory."""
        expanded = os.path.expanduser(os.path.expandvars(word))
        paths = dict.fromkeys([expanded, re.sub(r"^(\$\{?\w+\}?)?/(?=.)", "", word)])
        return [os.path.join(directory, path) for directory in self._directories for path in paths]

    def _follow_import(self, module: str, folder: str) -> None:
        dots = len(module) - len(module := module.lstrip("."))
        roots = [folder + "/.." * (dots - 1)] if dots else [folder, *self._roots]
        for path in roots if module.partition(".")[0] != "rte" else ():
            for part in filter(None, module.split(".")):
                path = f"{path}/{part}"
                self._add(f"{path}.py")
                self._add_package(path)

    def _add_package(self, folder: str) -> None:
        """All of it, since frameworks import a package's modules by computed names."""
        if folder in self._seen:
            return
        self._seen.add(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith(".py"):
                    self._add(entry.path)
                elif entry.is_dir(follow_symlinks=False) and os.path.isfile(
                    f"{entry.path}/__init__.py"
                ):
                    self._add_package(entry.path)

    def _add(self, path: str) -> None:
        if path not in self._seen and os.path.isfile(path):
            folder, name = os.path.split(path)
            if (real := os.path.join(os.path.realpath(folder), name)) not in self._seen:
                self._queue.append(real)
            self._seen.add(real)
        self._seen.add(path)


def _lines(text: str, having: str) -> list[str]:
    """A very long line is data, and would make the patterns slow."""
    return [line for line in text.split("\n") if having in line and len(line) < 2000]
