"""Reading the machine code of compiled kernels. `python sass.py LIBRARY` prints its figures."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);")
_MULTIPLICATIONS = ("FFMA", "DFMA", "HMMA")


@dataclass(frozen=True)
class Kernel:
    name: str
    arch: str
    registers: int
    stack: int
    opcodes: tuple  # of the whole kernel
    main_loop: tuple  # of the smallest loop that has the most multiplications

    def count(self, operation):
        return Counter(opcode.partition(".")[0] for opcode in self.main_loop)[operation]

    @property
    def spills(self):
        return [opcode for opcode in self.opcodes if opcode.startswith(("LDL", "STL"))]

    @property
    def divisions(self):
        """An integer division starts from a reciprocal, and a long one is a subroutine.

        A CALL just before the closing branch is how ptxas leaves a long loop.
        """
        return [op for op in self.main_loop[:-2] if re.match(r"I2F.*\.RP|MUFU\.RCP|CALL", op)]


def _cuobjdump(*arguments):
    wheels = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    path = f"{wheels}{os.pathsep}{os.environ['PATH']}"
    program = shutil.which("cuobjdump", path=path)
    assert program, "cuobjdump and nvdisasm are missing: pip install -e '.[dev]'"
    command, environment = [program, *map(str, arguments)], os.environ | {"PATH": path}
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout.decode()


def _main_loop(instructions):
    loops = [()]
    for address, opcode, operands in instructions:
        target = re.search(r"0x([0-9a-f]+)\s*$", operands)
        if opcode.startswith("BRA") and target and int(target[1], 16) <= address:
            start = int(target[1], 16)
            loops.append(tuple(op for at, op, _ in instructions if start <= at <= address))
    return max(loops, key=lambda ops: (sum(o.startswith(_MULTIPLICATIONS) for o in ops), -len(ops)))


def _name(symbol):
    """A mangled name's words, after the module's namespace. Each follows its length."""
    words, rest = [], symbol.removeprefix("_ZN")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        words, rest = [*words, rest[length.end() : end]], rest[end:]
    return "::".join(words[1:])


def _functions(text, heading):
    for part in re.split(r"Fatbin elf code:", text)[1:]:
        arch = re.search(r"arch = (sm_\d+)", part)[1]
        pieces = re.split(heading, part)
        for symbol, body in zip(pieces[1::2], pieces[2::2], strict=True):
            yield _name(symbol), arch, body


def kernels(binary):
    """The kernels of a library or an object file."""
    usage = {
        (name, arch): tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", body).groups()))
        for name, arch, body in _functions(_cuobjdump("-res-usage", binary), r"Function (\w+):")
    }
    found = []
    for name, arch, body in _functions(_cuobjdump("-sass", binary), r"Function : (\w+)"):
        listing = [(int(at, 16), op, rest) for at, op, rest in _INSTRUCTION.findall(body)]
        opcodes = tuple(opcode for _, opcode, _ in listing)
        found.append(Kernel(name, arch, *usage[name, arch], opcodes, _main_loop(listing)))
    return found


def ptx_archs(binary):
    """The architectures whose PTX a library holds."""
    return set(re.findall(r"(sm_\d+)\.ptx", _cuobjdump("-lptx", binary)))


if __name__ == "__main__":
    for kernel in sorted(kernels(sys.argv[1]), key=lambda k: (k.arch, k.name)):
        size, hmma = max(len(kernel.main_loop), 1), kernel.count("HMMA")
        share = (kernel.count("FFMA") + kernel.count("DFMA")) / size
        figure = f"{size / hmma:.1f} per HMMA" if hmma else f"{share:.1%} FMA"
        print(
            f"{kernel.arch} {kernel.name:52} {kernel.registers:3} registers, stack {kernel.stack},"
            f" loop of {size:4}, {len(kernel.divisions)} divisions, {figure}"
        )
