import { bindArguments, required } from '#lib/common/arguments';
import { camelCase, snakeCase } from '#lib/common/names';
import { describe as show } from '#lib/common/values';

const bind = (...args: unknown[]) =>
  bindArguments<{ inFeatures: number; bias?: boolean | null }>('Layer', args, {
    inFeatures: required,
    bias: true,
  });

test('arguments bind by position, by name and by default', () => {
  expect(bind(3)).toEqual({ inFeatures: 3, bias: true });
  expect(bind(3, null)).toEqual({ inFeatures: 3, bias: null });
  expect(bind(undefined, false, { inFeatures: 3 })).toEqual({ inFeatures: 3, bias: false });
});

test('a missing, repeated, extra or unknown argument is named', () => {
  expect(() => bind()).toThrow("Layer: the argument 'inFeatures' is missing");
  expect(() => bind(3, { inFeatures: 4 })).toThrow(/both by position and by name/);
  expect(() => bind(3, true, 5)).toThrow(/too many arguments/);
  expect(() => bind(3, { bais: true })).toThrow("Did you mean 'bias'?");
  expect(() => bind({ in_features: 3 })).toThrow("write 'inFeatures'");
});

test('the naming rule keeps outer underscores', () => {
  expect(['running_mean', '_fused_adam_', 'max_pool2d'].map(camelCase)).toEqual([
    'runningMean',
    '_fusedAdam_',
    'maxPool2d',
  ]);
  expect(snakeCase('runningMean')).toBe('running_mean');
});

test('a description stays short whatever the value', () => {
  const loop: unknown[] = ['x'.repeat(1e6), new Array(1e9)];
  loop.push(loop);
  expect(show(loop).length).toBeLessThan(300);
});
