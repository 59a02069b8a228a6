import { torch } from 'fulmen';
import { run, testKernel, type Draw } from './support';

const size = (draw: Draw) => draw.int(1, draw.of(20, 20, 70, 70, 900));

testKernel('mm', (draw) => {
  const [rows, depth, columns] = [draw.int(1, 40), size(draw), size(draw)];
  return { args: [draw.strided([rows, depth]), draw.strided([depth, columns])] };
});

testKernel(
  'mm',
  (draw) => {
    const [batch, inputs, outputs] = [draw.int(8, 40), draw.int(256, 800), draw.int(160, 500)];
    const [x, weight, grad] = [
      torch.randn(batch, inputs),
      torch.randn(outputs, inputs),
      torch.randn(batch, outputs),
    ];
    return { args: draw.of([x, weight.t()], [grad, weight], [grad.t(), x]) };
  },
  ' in the three products of a wide layer',
);

testKernel('addmm', (draw) => {
  const [rows, depth, columns] = [size(draw), size(draw), draw.int(1, 200)];
  const addend = draw.strided(draw.of([columns], [1], [rows, 1], [1, columns], [rows, columns]));
  return { args: [addend, draw.strided([rows, depth]), draw.strided([depth, columns])] };
});

testKernel(
  'addmm',
  (draw) => {
    const [rows, inputs, outputs] = [draw.int(1, 7), draw.int(128, 700), draw.int(1, draw.of(5, 400))];
    const addend = draw.strided(draw.of([outputs], [rows, 1], [rows, outputs]));
    return { args: [addend, torch.randn(rows, inputs), torch.randn(outputs, inputs).t()] };
  },
  ' for a few rows and the weight of a Linear',
);

testKernel('bmm', (draw) => {
  const [count, rows, depth, columns] = [draw.int(1, 9), ...draw.shape(3, 60)];
  return { args: [draw.strided([count, rows, depth]), draw.strided([count, depth, columns])] };
});

test.each([
  ['sizes that do not fit', 'mm', () => [torch.ones(2, 3), torch.ones(4, 2)]],
  ['another dtype', 'mm', () => [torch.ones(2, 2).double(), torch.ones(2, 2).double()]],
  ['an empty operand', 'mm', () => [torch.ones(2, 0), torch.ones(0, 2)]],
  ['a tensor with no data', 'mm', () => [torch.ones([2, 2], { device: 'meta' }), torch.ones(2, 2)]],
  ['a bias of the wrong size', 'addmm', () => [torch.ones(3), torch.ones(2, 2), torch.ones(2, 2)]],
  ['a factor', 'addmm', () => [torch.ones(2), torch.ones(2, 2), torch.ones(2, 2), 0, 1]],
  ['batches of two sizes', 'bmm', () => [torch.ones(2, 2, 2), torch.ones(3, 2, 2)]],
])('a product is left to libtorch for %s', (_, operator, args) => {
  expect(run('kernel', operator, args())).toBeNull();
});
