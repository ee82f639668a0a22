"""Bash. The shell is interactive, because only then does an interrupt end the cell and not the shell."""

import re
import shlex
import tempfile

from .child import CellError, Child, ChildKernel
from .variables import Variables

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# Bash's remark that it has no terminal is dropped. Before each prompt it reports the cell's number and status, on a
# descriptor that scripts are unlikely to choose.
START = "exec 201>&{0} {0}>&- 202>&2 2>/dev/null; exec bash --norc --noediting +H +o history -i"
SETUP = (
    "unset HISTFILE; PS1= PS2=; exec 2>&202 202>&-; "
    """PROMPT_COMMAND='{ builtin echo "${__cell-} $?" >&201; PS1=; } 2>/dev/null'"""
)


def _assignments(variables: dict[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items() if NAME.fullmatch(name))


class BashKernel(ChildKernel):
    language_info = {"name": "bash", "mimetype": "text/x-sh", "file_extension": ".sh"}

    def start_child(self) -> Child:
        child = Child(lambda reports: ["/bin/bash", "-c", START.format(reports)], self.publish_output)
        child.send(SETUP)
        return child

    def run_cell(self, child: Child, code: str, variables: Variables) -> bool:
        if lasting := _assignments(variables.lasting):
            child.send(f"builtin export {lasting}")
        for name in variables.passing:
            if not NAME.fullmatch(name):
                raise CellError("ValueError", f"{name!r} cannot name a variable in bash")
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="cell-", suffix=".sh") as cell:
            cell.write(code.replace("\r\n", "\n"))
            cell.flush()
            passing = _assignments(variables.passing)
            child.send(f"__cell={self.execution_count}; {passing} builtin source {shlex.quote(cell.name)} </dev/null")
            for report in child.reports():
                number, _, status = report.decode(errors="replace").partition(" ")
                if number != str(self.execution_count):
                    continue
                if status != "0":
                    raise CellError("ExitStatus", status, f"The cell ended with status {status}")
                return True
        return False
