"""JavaScript in Node (node/main.cjs), and TypeScript once esbuild has taken the types out."""

import json
import signal
import subprocess
from pathlib import Path
from typing import Any

from .child import CellError, Child, ChildKernel
from .variables import Variables

MAIN = Path(__file__).with_name("node") / "main.cjs"
INTERRUPTS_BEFORE_KILL = 2

# Under --eval, `require` and `import` look for packages from the context's directory.
START = "require(process.argv[1])(Number(process.argv.splice(1)[1]), (name, options) => import(name, options))"

# An import that its own cell does not use may be meant for the next one.
ESBUILD = ["esbuild", "--loader=ts", "--target=node20", "--log-level=error", "--sourcefile=cell.ts"]
KEEP_IMPORTS = '--tsconfig-raw={"compilerOptions": {"verbatimModuleSyntax": true}}'


class JavaScriptKernel(ChildKernel):
    language_info = {"name": "javascript", "mimetype": "text/javascript", "file_extension": ".js"}
    _interrupts = 0

    def start_child(self) -> Child:
        return Child(lambda reports: ["node", "--eval", START, str(MAIN), str(reports)], self.publish_output)

    def interrupt(self, child: Child) -> None:
        """Node cannot be stopped in a loop that began after an `await`, or in a callback."""
        self._interrupts += 1
        child.signal(signal.SIGINT if self._interrupts < INTERRUPTS_BEFORE_KILL else signal.SIGKILL)

    def run_cell(self, child: Child, code: str, variables: Variables) -> bool:
        self._interrupts = 0
        child.send(json.dumps({"code": code, "lasting": variables.lasting, "passing": variables.passing}))
        for line in child.reports():
            report = json.loads(line)
            if "stream" in report:
                self.publish_output(report["stream"], report["text"])
            else:
                self._finish(report)
                return True
        return False

    def _finish(self, report: dict[str, Any]) -> None:
        if "error" in report:
            raise CellError(**report["error"])
        if "result" in report:
            result = {"data": {"text/plain": report["result"]}, "metadata": {}, "execution_count": self.execution_count}
            self.publish("execute_result", result)


class TypeScriptKernel(JavaScriptKernel):
    language_info = {"name": "typescript", "mimetype": "text/x-typescript", "file_extension": ".ts"}

    def run_cell(self, child: Child, code: str, variables: Variables) -> bool:
        built = subprocess.run([*ESBUILD, KEEP_IMPORTS], input=code, capture_output=True, encoding="utf-8")
        if built.returncode == 0:
            return super().run_cell(child, built.stdout, variables)
        # The sandbox's variables come only once, so they are set even now.
        super().run_cell(child, "", variables)
        raise CellError("SyntaxError", built.stderr.partition("[ERROR] ")[2].partition("\n")[0], built.stderr)
