// A cell is a script, so its imports become calls, and `export` is dropped. Lines keep their numbers.
'use strict'

const IMPORT = '__berthImport'

function* nodesOf(node) {
  yield node
  for (const child of Object.values(node).flat()) {
    if (typeof child?.type === 'string') yield* nodesOf(child)
  }
}

function importCall({ specifiers, source }) {
  const call = `await ${IMPORT}(${source.raw})`
  const declarations = specifiers.map(({ type, local, imported }) => {
    if (type === 'ImportNamespaceSpecifier') return `${local.name} = ${call}`
    return `${local.name} = (${call})[${JSON.stringify(imported?.name ?? imported?.value ?? 'default')}]`
  })
  return declarations.length ? `const ${declarations.join(', ')};` : `void ${call};`
}

// Gives [start, end, replacement], or nothing.
function edit(node) {
  switch (node.type) {
    case 'ImportDeclaration':
      return [node.start, node.end, importCall(node)]
    case 'ImportExpression':
      return [node.start, node.start + 'import'.length, IMPORT]
    case 'ExportNamedDeclaration':
    case 'ExportDefaultDeclaration':
      return [node.start, node.declaration?.start ?? node.end, ';']
  }
}

function withoutModuleSyntax(code) {
  if (!/\b(import|export)\b/.test(code)) return code
  let program
  try {
    const options = { ecmaVersion: 'latest', allowImportExportEverywhere: true, allowAwaitOutsideFunction: true }
    program = require('acorn').parse(code, options)
  } catch (error) {
    if (error instanceof SyntaxError) throw new SyntaxError(error.message)
    throw error
  }
  const edits = [...nodesOf(program)].map(edit).filter(Boolean)
  for (const [start, end, replacement] of edits.sort((a, b) => b[0] - a[0])) {
    code = code.slice(0, start) + replacement + code.slice(start, end).replace(/[^\n]/g, '') + code.slice(end)
  }
  return code
}

module.exports = { IMPORT, withoutModuleSyntax }
