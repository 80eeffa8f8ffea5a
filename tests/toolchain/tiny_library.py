"""The real toolchain and cache around a one-line library, which compiles in no time.

As a script it builds the libraries named on its command line, and prints what each returns.
"""

import sys

from convgen.compiler import stages
from convgen.compiler.emit.rendering import Sources, Unit
from convgen.compiler.plan.spec import Spec

ANSWER = 42


def render(spec):
    source = f'__attribute__((visibility("default"))) int answer(void) {{ return {ANSWER}; }}\n'
    header = "/* Declarations begin. */ int answer(void); /* Declarations end. */\n"
    files = {"src/answer.c": source, f"{spec.name}.h": header}
    return stages.Rendered(spec, Sources(files, (Unit("src/answer.c"),)))


def folder(name="tiny"):
    return stages.cached([Spec(name, dims=1)])[0]


def answer(name="tiny"):
    return stages.load([Spec(name, dims=1)])[0].symbols.answer()


if __name__ == "__main__":
    stages.render = render
    for name in sys.argv[1:]:
        print(answer(name))
