// Turns a program into one StableHLO function.
import { Builder } from './builder';
import { refusalOf, RuleCall, type Context } from './call';
import { Memory, type Port } from './memory';
import { ChangingNumbers } from './numbers';
import { operationsOf, ruleOf } from './operators';
import type { Program, ProgramNode } from './program';
import { Reporter } from './report';
import type { Lowered, LoweringOptions } from './signature';
import { typeText } from './syntax';

function lowerNode(context: Context, node: ProgramNode): void {
  const rule = ruleOf(node.op);
  if (!rule) throw refusalOf(context.program, node);
  for (const operation of operationsOf(node)) new RuleCall(context, node, operation).apply(rule);
}

/** `program` as StableHLO. It throws an `UnsupportedError` for an operator or an argument that has no rule. */
export function lower(program: Program, options: LoweringOptions = {}): Lowered {
  const { keep = [], precision = 'highest' } = options;
  const builder = new Builder();
  const memory = new Memory(builder, program);
  const numbers = new ChangingNumbers(builder, program);
  const reporter = new Reporter(builder);
  const seeds = builder.parameter({ dtype: 'uint64', shape: [program.calls.length] });
  const context = { program, builder, memory, numbers, reporter, precision, seeds };
  for (const node of program.nodes) lowerNode(context, node);

  const written = memory.written();
  const kept = [...new Set(keep)].filter((buffer) => program.buffers[buffer].kind !== 'input');
  const results = [...written, ...kept.map((buffer) => memory.contentsOf(buffer)), ...reporter.results()];
  const returned = results.map(([value]) => value);

  const needed = builder.needs(returned);
  // A written input gives its memory to its result.
  const resultOf = new Map<unknown, number>(written.map(([, meaning], i) => [meaning, i]));
  const offered: Port<Lowered['parameters'][number]>[] = [
    ...memory.inputs(),
    ...numbers.parameters,
    [seeds, { kind: 'seed', dtype: 'uint64', length: seeds.count }],
  ];
  const parameters = offered.filter(([{ name }, meaning]) => needed.has(name) || resultOf.has(meaning));
  const head = parameters.map(([value, meaning]) => {
    const alias = resultOf.has(meaning) ? ` {tf.aliasing_output = ${resultOf.get(meaning)} : i32}` : '';
    return `${value.name}: ${typeText(value)}${alias}`;
  });

  const lines = [
    'module @step {',
    `func.func public @main(${head.join(', ')}) -> (${returned.map(typeText).join(', ')}) {`,
    ...builder.print(returned, 'func.return'),
    '}}',
  ];
  return {
    text: lines.join('\n'),
    parameters: parameters.map(([, meaning]) => meaning),
    results: results.map(([, meaning]) => meaning),
    checks: reporter.checks,
    constants: numbers.constants,
  };
}
