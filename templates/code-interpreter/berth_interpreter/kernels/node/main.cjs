// Runs the cells that come on standard input, one JSON object a line, and reports on the given descriptor.
// V8's inspector evaluates them as a console does: with top-level await, and a later cell may declare a name again.
'use strict'

const fs = require('node:fs')
const { Session } = require('node:inspector')
const readline = require('node:readline')
const { StringDecoder } = require('node:string_decoder')
const util = require('node:util')
const vm = require('node:vm')
const { IMPORT, withoutModuleSyntax } = require('./modules.cjs')

const GROUP = 'cell'
const HOOK = '__berthHook'

const session = new Session()
let reports
let isInCell = false
let interrupt = () => {}

function report(message) {
  const line = JSON.stringify(message, (_, value) => (typeof value === 'string' ? value.toWellFormed() : value))
  fs.writeFileSync(reports, line + '\n')
}

// One write is one entry of the logs, which a pipe would not keep apart. Between cells nobody reads.
function capture(stream) {
  const decoder = new StringDecoder()
  process[stream].write = (chunk, ...rest) => {
    const text = typeof chunk === 'string' ? chunk : decoder.write(chunk)
    const callback = rest.find((argument) => typeof argument === 'function')
    if (text && isInCell) report({ stream, text })
    if (callback) process.nextTick(callback)
    return true
  }
}

// What the inspector describes, as a value.
function unwrap({ objectId, value, unserializableValue }) {
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value
  const functionDeclaration = `function () { 'use strict'; globalThis.${HOOK} = this }`
  session.post('Runtime.callFunctionOn', { objectId, functionDeclaration })
  return globalThis[HOOK]
}

// A cell whose value is a promise ends when that is settled.
function evaluate(code) {
  return new Promise((resolve, reject) => {
    const settle = (failure, reply) => {
      if (failure) reject(failure)
      else if (reply.exceptionDetails) reject(unwrap(reply.exceptionDetails.exception ?? reply.result))
      else resolve(unwrap(reply.result))
    }
    const request = { expression: code, replMode: true, awaitPromise: true, objectGroup: GROUP }
    globalThis[HOOK] = () => session.post('Runtime.evaluate', request, settle)
    vm.runInThisContext(`${HOOK}()`, { breakOnSigint: true })
  })
}

function describe(error) {
  if (!(error instanceof Error)) return { name: 'Error', value: util.format(error), traceback: '' }
  const lines = String(error.stack).split('\n')
  const ours = lines.findIndex((line) => /^\s+at .*(node:inspector|\/kernels\/node\/)/.test(line))
  const traceback = (ours < 0 ? lines : lines.slice(0, ours)).join('\n')
  return { name: String(error.name), value: String(error.message), traceback }
}

async function run({ code, lasting, passing }) {
  Object.assign(process.env, lasting)
  const hidden = Object.keys(passing).map((name) => [name, process.env[name]])
  Object.assign(process.env, passing)
  try {
    const interrupted = new Promise((_, reject) => {
      interrupt = () => reject(Object.assign(new Error('The cell was interrupted'), { name: 'Interrupted' }))
    })
    const value = await Promise.race([evaluate(withoutModuleSyntax(code)), interrupted])
    return value === undefined ? {} : { result: util.inspect(value) }
  } catch (error) {
    return { error: describe(error) }
  } finally {
    session.post('Runtime.releaseObjectGroup', { objectGroup: GROUP })
    for (const [name, value] of hidden) {
      if (value === undefined) delete process.env[name]
      else process.env[name] = value
    }
  }
}

module.exports = async (descriptor, importFromHere) => {
  reports = descriptor
  Object.defineProperty(globalThis, IMPORT, { value: importFromHere })
  Object.defineProperty(globalThis, HOOK, { writable: true })
  capture('stdout')
  capture('stderr')
  process.on('SIGINT', () => interrupt())
  process.on('uncaughtException', (error) => console.error('Uncaught', error))
  session.connect()
  for await (const line of readline.createInterface({ input: process.stdin })) {
    isInCell = true
    const outcome = await run(JSON.parse(line))
    // What the cell left for the next turn of the event loop is still its output.
    await new Promise(setImmediate)
    isInCell = false
    report(outcome)
  }
}
