// Programs for the JavaScript `e2b` client. tests/e2e/test_e2b_js.py runs each by its name, and deletes its sandboxes.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { mkdir, writeFile } from 'node:fs/promises'
import http from 'node:http'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { AuthenticationError, NotFoundError, Sandbox, Secret, Template, TimeoutError, Volume, waitForPort } from 'e2b'

const BOOT_ID = '/proc/sys/kernel/random/boot_id'

async function until(condition) {
  const deadline = Date.now() + 120_000
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `still false: ${condition}`)
    await sleep(50)
  }
}

const output = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout

// No name resolves in the test network, so this asks the server's address for the port's host.
function getPort(sandbox, port, headers = {}) {
  const options = { headers: { host: sandbox.getHost(port), ...headers }, agent: false }
  return new Promise((resolve, reject) => http.get(process.env.E2B_SANDBOX_URL, options, resolve).on('error', reject))
}

async function sandboxes() {
  const metadata = { 'a b': `c&d=${randomUUID()}` }
  const idempotencyKey = randomUUID()
  const first = await Sandbox.create({ metadata, idempotencyKey, timeoutMs: 200_000 })
  assert.equal((await Sandbox.create({ metadata, idempotencyKey, timeoutMs: 200_000 })).sandboxId, first.sandboxId)
  const second = await Sandbox.create('base', { metadata })

  const pages = Sandbox.list({ query: { metadata }, limit: 1 })
  const listed = []
  while (pages.hasNext) listed.push(...(await pages.nextItems()).map((item) => item.sandboxId))
  assert.deepEqual(listed, [second.sandboxId, first.sandboxId])

  const before = await first.getInfo()
  assert.deepEqual([before.state, before.metadata], ['running', metadata])
  await Sandbox.connect(first.sandboxId, { timeoutMs: 10_000 })
  assert.deepEqual((await first.getInfo()).endAt, before.endAt)
  await first.setTimeout(100_000)
  assert.ok((await first.getInfo()).endAt < before.endAt)
  await until(async () => (await first.getMetrics()).some((sample) => sample.memUsed > 0))

  const running = await second.commands.run('sleep 999', { background: true })
  const ended = assert.rejects(running.wait(), /killed or reached its end of life/)
  assert.deepEqual([await second.kill(), await second.kill(), await second.isRunning()], [true, false, false])
  await ended
  await assert.rejects(Sandbox.connect(second.sandboxId), NotFoundError)
  await assert.rejects(Sandbox.create({ apiKey: 'e2b_00' }), AuthenticationError)
}

async function commands() {
  const sandbox = await Sandbox.create({ envs: { A: 'a' } })
  const options = { envs: { B: '€ "b"' }, cwd: '/tmp', user: 'root' }
  assert.equal(await output(sandbox, 'echo $A $B $PWD $USER', options), 'a € "b" /tmp root\n')
  await assert.rejects(sandbox.commands.run('echo no >&2; exit 3'), { exitCode: 3, stderr: 'no\n' })
  await assert.rejects(sandbox.commands.run('sleep 999', { timeoutMs: 500 }), TimeoutError)

  const cat = await sandbox.commands.run('cat', { background: true, stdin: true })
  assert.ok((await sandbox.commands.list()).some(({ pid, args }) => pid === cat.pid && args.includes('cat')))
  await cat.disconnect()
  const again = await sandbox.commands.connect(cat.pid)
  await sandbox.commands.sendStdin(cat.pid, 'one ')
  const input = sandbox.commands.streamInput(cat.pid)
  await input.send('two')
  await until(() => again.stdout === 'one two')
  await input.close()
  await again.closeStdin()
  assert.equal((await again.wait()).exitCode, 0)
  assert.equal(await sandbox.commands.kill(cat.pid), false)

  let screen = ''
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) })
  await sandbox.pty.resize(terminal.pid, { cols: 101, rows: 33 })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size\n'))
  await until(() => screen.includes('33 101'))
  assert.equal(await sandbox.pty.kill(terminal.pid), true)
}

async function files() {
  const sandbox = await Sandbox.create()
  const { files } = sandbox
  const bytes = Uint8Array.from({ length: 300_000 }, (_, i) => i % 251)
  const forms = [
    [bytes.buffer, {}],
    [new Blob([bytes]), { gzip: true }],
    [new Blob([bytes]).stream(), {}],
    [bytes.buffer, { useOctetStream: true }],
  ]
  for (const [i, [data, options]] of forms.entries()) {
    assert.equal((await files.write(`forms/${i}`, data, options)).path, `/home/user/forms/${i}`)
    assert.deepEqual(await files.read(`forms/${i}`, { format: 'bytes' }), bytes)
  }

  assert.deepEqual([await files.makeDir('d'), await files.makeDir('d')], [true, false])
  const events = []
  const watch = await files.watchDir('d', (event) => events.push(`${event.type} ${event.name}`))
  await files.write(['d/é a', 'd/e/f'].map((path) => ({ path, data: path })))
  await until(() => events.includes('write é a'))
  await watch.stop()
  await files.rename('d/e/f', 'd/e/g')
  assert.deepEqual((await files.list('d', { depth: 2 })).map((entry) => entry.name).sort(), ['e', 'g', 'é a'])
  await files.write('noted', 'x', { metadata: { origin: 'test' } })
  const { size, owner, metadata } = await files.getInfo('noted')
  assert.deepEqual([size, owner, metadata], [1, 'user', { origin: 'test' }])

  assert.equal(await (await fetch(await sandbox.downloadUrl('d/é a'))).text(), 'd/é a')
  assert.equal((await fetch(await sandbox.downloadUrl('d/é a', { useSignatureExpiration: -10 }))).status, 401)
  const body = new FormData()
  body.append('file', new Blob(['signed']))
  assert.equal((await fetch(await sandbox.uploadUrl('up'), { method: 'POST', body })).status, 200)
  assert.equal(await files.read('up'), 'signed')

  await files.remove('d')
  assert.equal(await files.exists('d'), false)
  await assert.rejects(files.read('d/é a'), NotFoundError)
}

async function git() {
  const { git, files } = await Sandbox.create()
  await git.init('/home/user/repo', { initialBranch: 'main' })
  await files.write('repo/a', 'text')
  await git.add('/home/user/repo')
  await git.commit('/home/user/repo', 'Add "a"', { authorName: 'Test', authorEmail: 'test@example.com' })
  await git.clone('/home/user/repo', { path: '/home/user/clone' })
  const { currentBranch, isClean } = await git.status('/home/user/clone')
  assert.deepEqual([currentBranch, isClean, await files.read('clone/a')], ['main', true, 'text'])
}

async function lifecycle() {
  const sandbox = await Sandbox.create({ lifecycle: { onTimeout: 'pause', autoResume: true } })
  const boot = await sandbox.files.read(BOOT_ID)
  await sandbox.files.write('kept', 'kept')
  await sandbox.setTimeout(0)
  await until(async () => (await sandbox.getInfo()).state === 'paused')
  assert.equal(await sandbox.files.read(BOOT_ID), boot)

  const [fork] = await sandbox.fork()
  assert.equal(await output(fork, 'cat kept; echo $E2B_SANDBOX_ID'), `kept${fork.sandboxId}\n`)
  const { snapshotId } = await sandbox.createSnapshot()
  assert.deepEqual((await sandbox.listSnapshots().nextItems()).map((item) => item.snapshotId), [snapshotId])
  const copy = await Sandbox.create(snapshotId)
  assert.equal(await copy.files.read('kept'), 'kept')
  await copy.kill()
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true)

  assert.deepEqual([await sandbox.pause({ mode: 'filesystem' }), await sandbox.pause()], [true, false])
  await sandbox.connect()
  assert.notEqual(await sandbox.files.read(BOOT_ID), boot)
  assert.equal(await sandbox.files.read('kept'), 'kept')
}

async function templates() {
  await mkdir('context')
  await writeFile('context/index.html', 'served')
  const template = Template({ fileContextPath: 'context' })
    .fromTemplate('base')
    .setWorkdir('/srv/site')
    .copy('index.html', '.')
    .setStartCmd('python3 -m http.server 8000', waitForPort(8000))
  const logs = []
  const built = await Template.build(template, 'js-site', { onBuildLogs: (entry) => logs.push(entry.message) })
  assert.match(logs.join('\n'), /COPY/)
  assert.deepEqual([await Template.exists('js-site'), await Template.exists('js-other')], [true, false])
  await Template.assignTags('js-site', ['v1', 'v2'])
  await Template.removeTags('js-site', 'v2')
  assert.deepEqual((await Template.getTags(built.templateId)).map(({ tag }) => tag).sort(), ['default', 'v1'])

  const sandbox = await Sandbox.create('js-site:v1', { network: { allowPublicTraffic: false } })
  assert.equal((await getPort(sandbox, 8000)).resume().statusCode, 403)
  const reply = await getPort(sandbox, 8000, { 'e2b-traffic-access-token': sandbox.trafficAccessToken })
  assert.equal(await text(reply), 'served')
}

// api.test answers with the length of the request's Authorization header.
async function network() {
  const curl = 'curl --silent --fail https://api.test'
  await Secret.create('js-token', '12345')
  const headers = { Authorization: `Bearer ${Secret.fill('js-token')}` }
  const rules = { 'api.test': [{ transform: { headers } }] }
  const sandbox = await Sandbox.create({ network: { allowOut: ['api.test'], denyOut: ['0.0.0.0/0'], rules } })
  assert.equal(await output(sandbox, curl), '12')
  assert.equal((await Secret.update('js-token', '123456')).version, 2)
  assert.equal(await output(sandbox, curl), '13')
  await sandbox.updateNetwork({ allowInternetAccess: false })
  await assert.rejects(sandbox.commands.run(curl), { name: 'CommandExitError' })
  assert.deepEqual([await Secret.destroy('js-token'), await Secret.exists('js-token')], [true, false])
}

async function unsupported() {
  await assert.rejects(Volume.create('data'), /volume/i)
  await assert.rejects(Sandbox.create({ mcp: {} }), /MCP/)
  await assert.rejects(Sandbox.create({ network: { egressProxy: { address: 'proxy.test:1080' } } }), /SOCKS/)
}

await { sandboxes, commands, files, git, lifecycle, templates, network, unsupported }[process.argv[2]]()
