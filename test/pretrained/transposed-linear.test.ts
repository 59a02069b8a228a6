import { nn, TransposedLinear } from 'fulmen';

test.each([
  [nn.Linear, [2, 3]],
  [TransposedLinear, [3, 2]],
])('%p binds and checks its arguments, under its own name', (Layer, shape) => {
  const { weight, bias } = new Layer(3, { outFeatures: 2, bias: false, dtype: 'float64' });
  expect([weight.shape, weight.dtype, bias]).toEqual([shape, 'float64', null]);
  expect(() => new Layer(-1, 2)).toThrow(`${Layer.name}: inFeatures must be a whole number`);
  expect(() => new Layer(3, 0.5)).toThrow(`${Layer.name}: outFeatures must be a whole number`);
  expect(() => Reflect.construct(Layer, [3, 2, 1]) as object).toThrow(
    `${Layer.name}: bias must be true or false`,
  );
});
