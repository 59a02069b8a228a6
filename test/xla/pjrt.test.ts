// The xla addon over OpenXLA's CPU plugin.
import { Client, type ArrayType, type DeviceArray } from '#lib/xla/pjrt';

const client = Client.cpu(3);
const pair: ArrayType = { dtype: 'float32', length: 2 };

const put = (values: number[], device = 0) =>
  client.put(new Uint8Array(Float32Array.from(values).buffer), { ...pair, length: values.length }, device);
const valuesOf = (array: DeviceArray) => [...new Float32Array(array.read().buffer)];

const doubling = (attributes = '') => ({
  parameters: [pair],
  text: `func.func @main(%x: tensor<2xf32> ${attributes}) -> tensor<2xf32> {
    %y = stablehlo.add %x, %x : tensor<2xf32>
    return %y : tensor<2xf32>
  }`,
});
const double = client.compileSync(doubling());

const summing = {
  parameters: [pair],
  text: `func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %y = "stablehlo.all_reduce"(%x) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32>
    }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<2xf32>
    return %y : tensor<2xf32>
  }`,
};

test.each([[[1.5, -2]], [[]]])('the array %j comes back as it went', (values) => {
  expect(valuesOf(put(values))).toEqual(values);
});

test('an array is copied to another device', () => {
  expect(valuesOf(double.run([put([1, 2]).copyTo(2)], 2)[0])).toEqual([2, 4]);
});

test.each([0, 1, 2])('one executable runs on device %i', (device) => {
  expect(valuesOf(double.run([put([1, device], device)], device)[0])).toEqual([2, 2 * device]);
});

test('the event loop turns while a program compiles', async () => {
  const order: string[] = [];
  const compiled = client.compile(doubling()).then(() => order.push('compiled'));
  setImmediate(() => order.push('turn'));
  await compiled;
  expect(order).toEqual(['turn', 'compiled']);
});

test('a serialized executable runs again', async () => {
  const loaded = await client.compile({ parameters: [pair], text: double.serialize() });
  expect(valuesOf(loaded.run([put([3, 4], 1)], 1)[0])).toEqual([6, 8]);
});

test('replicas on chosen devices add their arrays', () => {
  const compiled = client.compileSync({ ...summing, replicas: [2, 1] });
  const loaded = client.compileSync({ ...summing, replicas: [2, 1], text: compiled.serialize() });
  const sums = loaded.runTogether([[put([1, 2], 2)], [put([10, 20], 1)]]);
  expect(sums.map(([sum]) => [sum.device, ...valuesOf(sum)])).toEqual([
    [2, 11, 22],
    [1, 11, 22],
  ]);
});

test('a program that does not parse rejects', async () => {
  await expect(client.compile({ parameters: [], text: 'func.func @main(' })).rejects.toThrow(/expected/);
});

function disposed(): DeviceArray {
  const array = put([1, 2]);
  array.dispose();
  return array;
}

function donated(): DeviceArray {
  const array = put([1, 2]);
  client.compileSync(doubling('{tf.aliasing_output = 0 : i32}')).run([array]);
  return array;
}

const matrix = `func.func @main() -> tensor<2x2xf32> {
  %y = stablehlo.constant dense<0.0> : tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}`;

test.each<[string, () => unknown, RegExp]>([
  [
    'another dtype of the same size',
    () => double.run([client.put(new Uint8Array(8), { dtype: 'int32', length: 2 })]),
    /must be float32\[2\], not int32\[2\]/,
  ],
  ['another length', () => double.run([put([1])]), /must be float32\[2\], not float32\[1\]/],
  ['too few arguments', () => double.run([]), /takes 1 arguments, not 0/],
  ['an argument on another device', () => double.run([put([1, 2], 1)]), /not on the device/],
  ['an array that was disposed of', () => double.run([disposed()]), /disposed of/],
  ['an array that was donated', () => donated().read(), /given its memory/],
  ['a handle of another kind', () => double.run([{ handle: {} } as DeviceArray]), /handle/],
  ['too few bytes', () => client.put(new Uint8Array(7), pair), /does not fit the 7 bytes/],
  [
    'a dtype that XLA is not given',
    () => client.put(new Uint8Array(8), { dtype: 'complex64', length: 1 }),
    /complex64/,
  ],
  ['a device that is not there', () => put([1], 3), /no XLA device 3/],
  ['one device as two replicas', () => client.compileSync({ ...summing, replicas: [1, 1] }), /two replicas/],
  [
    'a missing replica',
    () => client.compileSync({ ...summing, replicas: [0, 1] }).runTogether([[put([1, 2])]]),
    /runs on 2 devices, not 1/,
  ],
  ['a result of two dimensions', () => client.compileSync({ parameters: [], text: matrix }), /2 dimensions/],
  [
    'bytes that are no executable',
    () => client.compileSync({ parameters: [], text: new Uint8Array([1, 2, 3]) }),
    /./,
  ],
  ['too many devices', () => Client.cpu(65), /at most 64 devices/],
])('%s is an error', (_name, call, message) => {
  expect(call).toThrow(message);
});
