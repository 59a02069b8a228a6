// Finds the functions of a test file that hold assertions and never ran one, such as a hook that nothing called.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { parseSync, type CallExpression } from '@swc/core';
import type * as closeness from '#lib/testing/assert-close';

/** A helper such as `expectClose` counts too, unless it is async: its caller may have returned before it asserts. */
const HELPER = /(?<!async )function (expect[A-Z]\w*)/g;
const FUNCTION = /Function(Expression|Declaration)$|Method|^Constructor$|^[GS]etterProperty$/;

/** How many callers of `expect` are recorded: enough to see through a helper or two. */
const FRAMES = 5;

/** A function, with the lines of the assertions that are its own and not those of a function inside it. */
interface Asserter {
  lines: number[];
  parent?: Asserter;
}

function assertersOf(file: string): Asserter[] {
  // Spans count bytes from the first token, so the text gets one at its very start.
  const text = Buffer.from(`;${readFileSync(file, 'utf8')}`);
  const module = parseSync(String(text), { syntax: 'typescript' });
  const names = ['expect', 'assertClose', ...Array.from(String(text).matchAll(HELPER), ([, name]) => name)];
  const asserters: Asserter[] = [];
  const visit = (node: unknown, owner: Asserter): void => {
    if (typeof node !== 'object' || node === null) return;
    const { type = '', callee, span } = node as Partial<CallExpression>;
    if (FUNCTION.test(type)) asserters.push((owner = { lines: [], parent: owner }));
    if (type === 'CallExpression' && callee?.type === 'Identifier' && names.includes(callee.value))
      owner.lines.push(text.toString('latin1', 0, span!.start - module.span.start).split('\n').length);
    for (const child of Object.values(node)) visit(child, owner);
  };
  visit(module, { lines: [] });
  return asserters;
}

/** Makes `assertClose` an assertion in jest's eyes. Fulmen is still loaded only when the test imports it. */
function countAssertClose(): void {
  jest.doMock('#lib/testing/assert-close', () => {
    const actual = jest.requireActual<typeof closeness>('#lib/testing/assert-close');
    const assertClose: typeof actual.assertClose = (...args) =>
      expect(actual.assertClose(...args)).toBeUndefined();
    return { ...actual, assertClose };
  });
}

/**
 * Records which lines of `file` reach `expect`. It gives a function that lists the assertions that should have
 * run and did not. Unless `hasRunWhole`, those are only the ones inside a function that did assert something.
 */
export function recordAssertions(file: string): (hasRunWhole: boolean) => string[] {
  const reached = new Set<number>();
  function apply(target: typeof expect, self: unknown, args: unknown[]): unknown {
    const { stackTraceLimit } = Error;
    const trace = { stack: '' };
    Error.stackTraceLimit = FRAMES;
    Error.captureStackTrace(trace, apply);
    Error.stackTraceLimit = stackTraceLimit;
    for (const place of trace.stack.split(`${file}:`).slice(1)) reached.add(parseInt(place));
    return Reflect.apply(target, self, args);
  }
  Object.assign(globalThis, { expect: new Proxy(expect, { apply }) });
  countAssertClose();

  const hasRun = ({ lines }: Asserter): boolean => lines.some((line) => reached.has(line));
  const isInRun = ({ parent }: Asserter): boolean => !!parent && (hasRun(parent) || isInRun(parent));
  return (hasRunWhole) =>
    assertersOf(file)
      .filter((each) => each.lines.length > 0 && !hasRun(each) && (hasRunWhole || isInRun(each)))
      .map(({ lines }) => `${path.relative(process.cwd(), file)}:${lines[0]}`);
}
