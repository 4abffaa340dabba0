"""The same Verilog, with the clock of a unit stopped while an edge would change nothing in it.

A unit whose inputs held still over an edge that changed none of its state is at a fixed point, and
stays there until an input changes. So every signal has the same value in every cycle as it has in
the design that is built, and the simulator does no work for the unit meanwhile.
"""

import re
from contextlib import suppress
from functools import lru_cache

_SLEEPERS = re.compile(r"\.datapath\.(attention|vector|verify|shortlist|batch_builder)$")
# To compare the state costs about a cycle, so it is done once in so many.
_PERIOD = 32

_NAME, _BITS = r"(?:\\\S+[ ]|[\w$]+)", r"(?:signed )?(\[-?\d+:0\] )?"
_MODULE = re.compile(r"^module (\S+?) ?\((.*?)\);\n(.*?)^endmodule\n", re.M | re.S)
_PORT = re.compile(rf"^  (input|output) {_BITS}({_NAME});", re.M)
_INSTANCE = re.compile(rf"^  (\\\S+)  ({_NAME}) \($", re.M)
_REGISTER = re.compile(rf"^  reg {_BITS}({_NAME})(?: = \S+)?;", re.M)
_WRITE = rf"\ +if\ \((.*)\)\n\ +({_NAME}\[.*\])\ <=\ (.*);\n"
# What Yosys writes for a register, a RAM's read port, and its write port.
_CLOCKED = re.compile(
    rf"""^\ \ always\ @\(posedge\ clk\)(?:
        \n\ +(?P<register>{_NAME})\ <=\ .*;
        | \ begin\n(?:\ +if\ .*\ begin\n)?\ +(?P<read>{_NAME})\ <=\ .*;\n(?:\ {{4}}end\n)?\ \ end
        | \ begin\n(?P<writes>(?:{_WRITE})+)\ \ end
    )$""",
    re.M | re.X,
)


@lru_cache(maxsize=1)  # the fuzzer opens one design for each of its cases
def with_sleeping_units(verilog: str) -> str:
    """A unit that is not written as Yosys writes it stays awake."""
    bodies = {found[1]: found[3] for found in _MODULE.finditer(verilog)}
    functions: dict[str, str] = {}
    for name in filter(_SLEEPERS.search, bodies):
        with suppress(LookupError):
            functions |= _watchers(name, bodies)

    def rewrite(found: re.Match) -> str:
        name, header, body = found.groups()
        inner = f"({header});\n{body}{functions.get(name, '')}endmodule\n"
        if name not in functions or not _SLEEPERS.search(name):
            return f"module {name} {inner}"
        return (
            f"module {name}.awake {inner}module {name} ({header});\n{_gate(name, body)}endmodule\n"
        )

    return _MODULE.sub(rewrite, verilog)


def _watchers(name: str, bodies: dict[str, str]) -> dict[str, str]:
    """For a module and those inside it, a function that tells whether its state has moved."""
    body = bodies[name]
    blocks, widths = [*_CLOCKED.finditer(body)], {x: y for y, x in _REGISTER.findall(body)}
    if len(blocks) != body.count("always") - body.count("always @*"):
        raise LookupError(name)
    registers = [x for block in blocks if (x := block["register"] or block["read"])]
    writes = (x for block in blocks for x in re.findall(_WRITE, block["writes"] or ""))
    instances = _INSTANCE.findall(body)
    others = [f"({enable}) && {word} != ({data})" for enable, word, data in writes]
    others += [f"{instance}.moved$()" for _, instance in instances]
    found = {name: _watcher({x: widths[x] for x in registers}, others)}
    for module, _ in instances:
        found |= _watchers(module, bodies)
    return found


def _watcher(signals: dict[str, str], others: list[str]) -> str:
    """Whether a signal differs from what it was at the last call, or one of `others` holds."""
    numbered = enumerate(signals)
    return "\n".join(
        [
            *(f"reg {bits}was${n};" for n, bits in enumerate(signals.values())),
            "function moved$; moved$ = 0;",
            *(f"if (was${n} != {x}) begin was${n} = {x}; moved$ = 1; end" for n, x in numbered),
            *(f"moved$ |= {x};" for x in others),
            "endfunction\n",
        ]
    )


def _gate(name: str, body: str) -> str:
    ports = _PORT.findall(body)
    declared = "\n".join(f"{way} {bits}{port};" for way, bits, port in ports)
    wires = ", ".join(f".{port}({'gated$' if port == 'clk' else port})" for _, _, port in ports)
    inputs = {port: bits for way, bits, port in ports if way == "input" and port != "clk"}
    return f"""{declared}
        {_watcher(inputs, [])}
        reg awake$ = 1, stirred$; reg [7:0] calm$ = 0; wire gated$ = clk & awake$;
        {name}.awake  unit$ ({wires});
        always @(negedge clk) begin
          stirred$ = moved$();
          if (stirred$) begin awake$ = 1; calm$ = 0; end
          else if (awake$) begin
            calm$ = calm$ + 1;
            // The first look takes the state down, and the second comes one edge later.
            if (calm$ >= {_PERIOD}) stirred$ = unit$.moved$();
            if (calm$ > {_PERIOD}) begin awake$ = stirred$; calm$ = 0; end
          end
        end
        """
