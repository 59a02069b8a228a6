// How `serialize` learns the arguments of a constructor that the receiver must run.
import { deserialize, nn, serialize, torch, type Tensor } from 'fulmen';
import { isUnexported, moduleStyleOf } from '#lib/common/source-code';
import { inProcess } from '../support/node';
import { useWarnings } from '../support/warnings';

interface Subject {
  seen(): unknown;
  run(x: Tensor): Tensor;
  block: { layer: nn.Linear };
  count: number;
}

const classes = jest.requireActual<Record<string, new (...args: unknown[]) => Subject>>('./constructors.cjs');
const copy = async <T>(value: T): Promise<T> => deserialize<T>(await serialize(value));
const warnings = useWarnings();

test.each([
  ['ArrayDefault', ['a', [3, 4]]],
  ['Commented', ['a']],
  ['Minified', ['a', { scale: 2, other: 3 }, 4, 5]],
  ['Normalised', [' a ']],
  ['KeptByMethod', ['a']],
  ['KeptTwice', [3]],
  ['Renamed', [3]],
  ['Wrapping', ['a']],
  ['Checked', [3]],
  ['Picking', [{ size: 3 }]],
  ['Defaulting', [{ size: 3 }]],
  ['Saving', [{ size: 3 }]],
  ['Ignoring', []],
  ['Stated', [3]],
  ['Forwarding', [3]],
])('the copy of a %s is constructed as the original was', async (name, args) => {
  const original = new classes[name](...args);
  expect((await copy(original)).seen()).toEqual(original.seen());
  expect(warnings).toEqual([]);
});

test('a class that counts with a kept argument travels, with a warning that names the field', async () => {
  expect((await copy(new classes.Advancing(3))).seen()).toBe(3);
  expect(warnings).toEqual([expect.stringMatching(/Advancing .* field 'n'.*constructorArguments/)]);
});

test.each([
  'Doubled',
  'DoubledByMethod',
  'DoubledFirst',
  'Clamped',
  'Withholding',
  'Moving',
  'DoubledHparam',
  'DerivedHparam',
  'Reshaped',
])('a %s is refused, with the way to state its arguments', async (name) => {
  await expect(serialize(new classes[name](3))).rejects.toThrow(
    `The arguments of new ${name}() are unknown: give the class a method constructorArguments()`,
  );
});

test('importing Fulmen does not load the parser', () => {
  expect(inProcess(() => Object.keys(require.cache).filter((file) => file.includes('/acorn/')))).toEqual([]);
});

test('a comment, a string or a static member does not make a class private', async () => {
  const original = new classes.Public(3);
  expect(await copy(original)).toEqual(original);
});

test('a class that states its arguments has its constructor run, and passes its state through stateDict', async () => {
  expect((await copy(new classes.Hidden(7))).count).toBe(7);
});

test.each([
  [() => 3, 'Stated.constructorArguments must return an array, received 3'],
  [() => [Promise.resolve()], 'value.argument cannot travel'],
  [
    function (this: object) {
      return [this];
    },
    'constructorArguments() lead back to it',
  ],
])('stated arguments that are of no use are refused (%#)', async (value, message) => {
  const original = Object.defineProperty(new classes.Stated(1), 'constructorArguments', { value });
  await expect(serialize(original)).rejects.toThrow(message);
});

test.each([
  ['Capturing', 10],
  ['Hooking', 11],
])('a block that a %s makes arrives with its weights, closures and hooks', async (name, expected) => {
  const original = new classes[name]();
  nn.init.constant_(original.block.layer.weight, 5);
  expect((await copy(original)).run(torch.ones([1])).item()).toBe(expected);
});

test.each([
  ['export default abstract class Data<T> {}', false],
  ['@sealed export class Data {}', false],
  ['class Data {}\nexport { Other, Data as Rows };', false],
  ['export const Rows = class Data {};', false],
  ['class Data {}\nmodule.exports = { make() { return 1; }, Data };', false],
  ['class Data {}\nexport = Data;', false],
  ['class Data {}\n// export { Data };', true],
  ["class Data {}\nconst text = 'export { Data }';", true],
  ['class Data {}\nexport class Rows extends Data {}', true],
  ['class Data {}\nexport { Other };\nnew Data();', true],
])('whether %j leaves Data unexported', (text, expected) => {
  expect(isUnexported('Data', text)).toBe(expected);
});

test.each([
  ['export class A { static source: string = __filename }', true, true],
  ["f.source = __filename; import('x'); exports.f = f;", true, false],
  ['export class A { static source = import.meta.url } // source = __filename', false, true],
])('the module style of %j', (text, usesFilename, hasModuleSyntax) => {
  expect(moduleStyleOf(text)).toEqual({ usesFilename, hasModuleSyntax });
});
