// A program for `@e2b/code-interpreter`, which tests/e2e/test_interpreter.py runs.
import assert from 'node:assert/strict'
import { Sandbox, TimeoutError } from '@e2b/code-interpreter'

const sandbox = await Sandbox.create({ envs: { A: 'a' }, network: { allowPublicTraffic: false } })

const lines = []
const code = "import os, pandas; print(os.environ['A'], os.environ['B']); pandas.DataFrame({'x': [float('nan'), 1]})"
const table = await sandbox.runCode(code, { envs: { B: 'b' }, onStdout: ({ line }) => lines.push(line) })
assert.deepEqual([lines.join(''), table.logs.stderr, table.results[0].data], ['a b\n', [], { x: [null, 1] }])

await assert.rejects(sandbox.runCode('import time; time.sleep(999)', { timeoutMs: 1000 }), TimeoutError)
assert.equal((await sandbox.runCode('os.nothing')).error.name, 'AttributeError')
await assert.rejects(sandbox.runCode('1', { language: 'java' }), /Java is not supported/)

const context = await sandbox.createCodeContext({ language: 'typescript', cwd: '/tmp' })
const typed = "import { sep } from 'path'; const parts: string[] = process.cwd().split(sep); await parts[1]"
assert.equal((await sandbox.runCode(typed, { context })).text, 'tmp')
await sandbox.removeCodeContext(context)
assert.deepEqual((await sandbox.listCodeContexts()).map(({ language }) => language), ['python', 'javascript'])
