// Parses a user's class, to learn whether it has #private members and where its constructor keeps each argument.
import type * as Acorn from 'acorn';
import type { AnyNode, Function as FunctionNode, Pattern } from 'acorn';
import { attempt } from '../../common/errors';
import { parseDefinition, tokensOf } from '../../common/source-code';

/** The helpers through which TypeScript, Babel, swc and esbuild compile `#name` for older targets. */
const PRIVATE_HELPER = /^(_*class_?private|__private)\w+$/i;

/** A variable among a constructor's parameters, and where the constructor puts its value. */
export interface ParameterSource {
  name: string;
  /** The field that still holds it afterwards: `this.field = name`. */
  field: string | undefined;
  /** Whether a method counts with that field, though the constructor also gave the first value to something else. */
  isCounter: boolean;
  /** Its key in an object that becomes the hyperparameters: `super({ key: name })`. */
  key: string | undefined;
}

/** What the text of a constructor tells of its arguments. */
export interface ConstructorSource {
  parameters: ParameterSource[];
  /** Whether each parameter is a plain name, with no destructuring. */
  isPositional: boolean;
  /** Whether all that it takes could be one object of hyperparameters. */
  takesHparams: boolean;
  /** Whether its only argument is unused or may end up in the hyperparameters, by a way that only a trial can follow. */
  mayFillHparams: boolean;
  /** The arguments that give each parameter the value that `valueOf` has for it. */
  argumentsFrom(valueOf: (parameter: ParameterSource) => unknown): unknown[];
}

/** What the text of one class tells, without its ancestors. */
export interface ClassSource {
  hasPrivateMembers: boolean;
  /** `'inherited'` if it has none or hands all its arguments to `super`, and `'unknown'` if it cannot be parsed. */
  signature: ConstructorSource | 'inherited' | 'unknown';
}

const classes = new WeakMap<object, ClassSource>();

/** Reads a class, or a function that is called with `new`. */
export function readClass(cls: object): ClassSource {
  if (!classes.has(cls)) classes.set(cls, parseClass(Function.prototype.toString.call(cls)));
  return classes.get(cls)!;
}

function parseClass(text: string): ClassSource {
  const tokens = tokensOf(text);
  const isStatic = (name: string): boolean =>
    tokens.some((token, i) => token === name && [1, 2].some((by) => tokens[i - by] === 'static'));
  const hasPrivateMembers = tokens.some((token, i) =>
    token.startsWith('#')
      ? ['.', '?.'].includes(tokens[i - 1]) && !isStatic(token)
      : PRIVATE_HELPER.test(token),
  );
  const root = attempt(() => parseDefinition(text));
  if (!root) return { hasPrivateMembers, signature: 'unknown' };
  const members = root.type === 'ClassExpression' ? root.body.body : [];
  const method = members.find(
    (member) => member.type === 'MethodDefinition' && member.kind === 'constructor',
  );
  const constructor =
    root.type === 'FunctionExpression' ? root : (method as Acorn.MethodDefinition | undefined)?.value;
  return { hasPrivateMembers, signature: constructor ? readConstructor(constructor, root) : 'inherited' };
}

function readConstructor(constructor: FunctionNode, cls: AnyNode): ClassSource['signature'] {
  const { params } = constructor;
  const toSuper = superCallOf(constructor)?.arguments[0];
  const rest =
    params[0]?.type === 'RestElement' ? nameOf(params[0].argument) : params.length === 0 && 'arguments';
  if (toSuper?.type === 'SpreadElement' && nameOf(toSuper.argument) === rest) return 'inherited';

  const parameters = new Map<string, ParameterSource>();
  valuesOf(params, (name) => {
    const property = nodesOf(toSuper).find((node) => node.type === 'Property' && nameOf(node.value) === name);
    const key = property && keyOf(property as Acorn.Property);
    parameters.set(name, { name, key, ...keeperOf(name, constructor, cls) });
  });
  const [first] = parameters.values();
  const isPositional = params.every((param) =>
    nameOf(param.type === 'AssignmentPattern' ? param.left : param),
  );
  return {
    parameters: [...parameters.values()],
    isPositional,
    takesHparams:
      !!rest || (params.length === 1 && mayBeHparams(constructor, isPositional ? first : undefined)),
    mayFillHparams: isPositional && params.length === 1 && mayFillHparams(constructor, first.name),
    argumentsFrom: (valueOf) => valuesOf(params, (name) => valueOf(parameters.get(name)!)),
  };
}

/** Whether a constructor's only argument may be its hyperparameters. `parameter` is absent if that is destructured. */
function mayBeHparams(constructor: FunctionNode, parameter: ParameterSource | undefined): boolean {
  const superCall = superCallOf(constructor);
  const toSuper = superCall?.arguments[0];
  if (superCall && !toSuper) return false;
  if (!parameter) return true;
  const { name, field = 'hparams' } = parameter;
  // `super({ lr: 1 }); this.net = net` keeps something else.
  if (field !== 'hparams' && !mentions(toSuper, name)) return false;
  if (toSuper?.type !== 'ObjectExpression' || toSuper.properties.some(({ type }) => type === 'SpreadElement'))
    return true;
  // `super({ size: 2 * n })` takes one value, where `super({ size: options.size })` takes an object.
  return nodesOf(constructor.body).some(
    (node) =>
      (node.type === 'MemberExpression' && nameOf(node.object) === name) ||
      (node.type === 'VariableDeclarator' && nameOf(node.init) === name),
  );
}

function mayFillHparams({ body }: FunctionNode, name: string): boolean {
  const isHparams = (node: AnyNode): boolean =>
    node.type === 'Super' ||
    (node.type === 'MemberExpression' && ['hparams', 'saveHyperparameters'].includes(nameOf(node.property)!));
  const fills = (node: AnyNode): boolean =>
    node.type === 'CallExpression'
      ? nodesOf(node).some(isHparams) && mentions(node, name)
      : node.type === 'ObjectExpression' &&
        node.properties.some((part) => part.type === 'SpreadElement' && mentions(part, name));
  return !mentions(body, name) || nodesOf(body).some(fills);
}

/** The field in which a constructor keeps its parameter `name`, unless the argument cannot be read back from it. */
function keeperOf(
  name: string,
  constructor: FunctionNode,
  cls: AnyNode,
): Pick<ParameterSource, 'field' | 'isCounter'> {
  const steps = stepsOf(constructor);
  const writesTo = (field: string): AnyNode[] => nodesOf(cls).filter((node) => targetOf(node) === field);
  const isAssignment = (node: AnyNode): node is Acorn.AssignmentExpression =>
    node.type === 'AssignmentExpression' && node.operator === '=';
  const keeps = (node: AnyNode): boolean => isAssignment(node) && nameOf(node.right) === name;

  // A field of the parameter's own name stands for the argument. If the constructor also gives the argument to
  // something else, it must not overwrite the field, because the first value would be needed again.
  const writes = writesTo(name);
  if (writes.some(keeps)) {
    const own = writes.filter((node) => steps.includes(node));
    const isCheck = (node: AnyNode): boolean =>
      node.type === 'IfStatement' &&
      nodesOf(node.consequent).some((inner) => inner.type === 'ThrowStatement' || own.includes(inner));
    const checks = steps.filter(isCheck).map((node) => (node as Acorn.IfStatement).test);
    const isElsewhere = (node: AnyNode): boolean =>
      node.type !== 'ThrowStatement' && ![...own, ...checks].includes(node);
    const hasOtherUse = nodesOf(constructor.body, isElsewhere).some(
      (node) => nameOf(node) === name && isElsewhere(node),
    );
    if (!hasOtherUse || own.length <= 1)
      return { field: name, isCounter: hasOtherUse && !writes.every(isAssignment) };
  }
  // A field of another name, as a minifier leaves it, must be written nowhere else.
  const fields = steps.filter(keeps).map(targetOf);
  return { field: fields.find((field) => field && writesTo(field).length === 1), isCounter: false };
}

/** What a constructor does itself, without the functions that it makes. */
function stepsOf({ body }: FunctionNode): AnyNode[] {
  return nodesOf(body, (node) => !/Function|Class/.test(node.type));
}

function superCallOf(constructor: FunctionNode): Acorn.CallExpression | undefined {
  return stepsOf(constructor).find(
    (node): node is Acorn.CallExpression => node.type === 'CallExpression' && node.callee.type === 'Super',
  );
}

/** The values that, matched against `patterns`, give each variable what `valueOf` has for it. */
function valuesOf(patterns: readonly (Pattern | null)[], valueOf: (name: string) => unknown): unknown[] {
  const build = (pattern: Pattern | null): unknown => {
    if (pattern?.type === 'AssignmentPattern') return build(pattern.left);
    if (pattern?.type === 'RestElement') return build(pattern.argument);
    if (pattern?.type === 'ArrayPattern') return valuesOf(pattern.elements, valueOf);
    if (pattern?.type !== 'ObjectPattern') return pattern ? valueOf(nameOf(pattern)!) : undefined;
    const parts = pattern.properties.map((part) =>
      part.type === 'Property' ? { [keyOf(part)]: build(part.value) } : build(part),
    );
    return Object.assign({}, ...parts);
  };
  return patterns.flatMap((pattern) => (pattern?.type === 'RestElement' ? build(pattern) : [build(pattern)]));
}

/** `root` and the nodes below it, less the names of properties. It looks inside only those that `enters` accepts. */
function nodesOf(root: unknown, enters = (_node: AnyNode): boolean => true): AnyNode[] {
  if (Array.isArray(root)) return root.flatMap((item) => nodesOf(item, enters));
  const node = root as AnyNode | null | undefined;
  if (typeof node?.type !== 'string') return [];
  const isName = (part: string): boolean =>
    ['key', 'property'].includes(part) && !Reflect.get(node, 'computed');
  const parts = enters(node) ? Object.entries(node).filter(([part]) => !isName(part)) : [];
  return [node, ...parts.flatMap(([, child]) => nodesOf(child, enters))];
}

const nameOf = (node: AnyNode | null | undefined): string | undefined =>
  node?.type === 'Identifier' ? node.name : undefined;

const mentions = (root: unknown, name: string): boolean =>
  nodesOf(root).some((node) => nameOf(node) === name);

const keyOf = ({ key }: { key: AnyNode }): string => nameOf(key) ?? String((key as Acorn.Literal).value);

/** The field of `this` to which `node` writes, if it does. */
function targetOf(node: AnyNode): string | undefined {
  const target =
    node.type === 'AssignmentExpression' ? node.left : node.type === 'UpdateExpression' && node.argument;
  const isField =
    target &&
    target.type === 'MemberExpression' &&
    target.object.type === 'ThisExpression' &&
    !target.computed;
  return isField ? nameOf(target.property) : undefined;
}
