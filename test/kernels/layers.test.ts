import { torch, type Tensor } from 'fulmen';
import { agrees, run, testKernel, type Draw } from './support';

const results = (operator: string, args: unknown[]) => run('libtorch', operator, args) as Tensor[];
const maybe = (draw: Draw, shape: number[]) => (draw.int(0, 3) > 0 ? torch.randn(shape) : null);

describe('layer normalization', () => {
  function drawn(draw: Draw) {
    const shape = draw.of([draw.int(2, 700)], [draw.int(2, 20), draw.int(1, 20)]);
    const input = torch.randn([...draw.shape(draw.int(0, 2), 20), ...shape]).add_(draw.of(0, 3));
    return { input, shape, affine: [maybe(draw, shape), maybe(draw, shape)] };
  }

  testKernel('native_layer_norm', (draw) => {
    const { input, shape, affine } = drawn(draw);
    return { args: [input, shape, ...affine, 1e-5] };
  });

  testKernel('native_layer_norm_backward', (draw) => {
    const { input, shape, affine } = drawn(draw);
    const statistics = results('native_layer_norm', [input, shape, ...affine, 1e-5]).slice(1);
    const wanted = [draw.flag(), ...affine.map((given) => given !== null && draw.flag())];
    return { args: [torch.randnLike(input), input, shape, ...statistics, ...affine, wanted] };
  });
});

describe('batch normalization', () => {
  function drawn(draw: Draw) {
    const channels = draw.int(1, 70);
    const input = torch
      .randn([draw.int(3, 40), channels, ...draw.shape(draw.int(0, 2), 20)])
      .add_(draw.of(0, 3));
    const running = draw.flag() ? [torch.randn(channels), torch.rand(channels)] : [null, null];
    return { input, weight: maybe(draw, [channels]), bias: maybe(draw, [channels]), running };
  }

  testKernel('native_batch_norm', (draw) => {
    const { input, weight, bias, running } = drawn(draw);
    return { args: [input, weight, bias, ...running, true, 0.1, 1e-5] };
  });

  testKernel('native_batch_norm_backward', (draw) => {
    const { input, weight, running } = drawn(draw);
    const statistics = results('native_batch_norm', [input, weight, null, null, null, true, 0.1, 1e-5]).slice(
      1,
    );
    const wanted = [draw.flag(), draw.flag(), draw.flag()];
    return { args: [torch.randnLike(input), input, weight, ...running, ...statistics, true, 1e-5, wanted] };
  });
});

describe('max pooling', () => {
  function drawn(draw: Draw) {
    const size = draw.shape(2, 4);
    const input = torch.randn([draw.int(1, 5), draw.int(1, 20), ...size.map((least) => draw.int(least, 30))]);
    const padding = size.map((length) => draw.int(0, length >> 1));
    // After a ReLU many values are equal, and the first must win.
    return [
      draw.flag() ? input.relu() : input,
      size,
      draw.of([], draw.shape(2, 3)),
      padding,
      [1],
      false,
    ] as const;
  }

  testKernel('max_pool2d_with_indices', (draw) => ({ args: [...drawn(draw)] }));

  testKernel('max_pool2d_with_indices_backward', (draw) => {
    const args = [...drawn(draw)];
    const [output, indices] = results('max_pool2d_with_indices', args);
    return { args: [torch.randnLike(output), ...args, indices] };
  });

  test('NaN wins a window, and minus infinity can', () => {
    const rows = [
      [1, NaN, -Infinity, -Infinity],
      [NaN, 2, -Infinity, -Infinity],
    ];
    expect(agrees('max_pool2d_with_indices', { args: [torch.tensor([[rows]]), [2]] })).toBe(true);
  });
});

describe('attention', () => {
  const forward = '_scaled_dot_product_flash_attention_for_cpu';

  function drawn(draw: Draw) {
    const [batch, heads, width] = [draw.int(1, 3), draw.int(1, 3), draw.of(32, 64, draw.int(1, 40))];
    const [queries, keys] = [draw.int(8, 70), draw.int(1, draw.of(64, 64, 200))];
    const operand = (length: number) =>
      draw.of(
        torch.randn(batch, heads, length, width),
        torch.randn(batch, length, heads, width).transpose(1, 2),
        torch.randn(batch, length, 3, heads, width).select(2, 1).transpose(1, 2),
      );
    const mask = torch.randn(
      draw.of([queries, keys], [batch, 1, 1, keys], [1, heads, queries, keys], [batch, 1, queries, keys]),
    );
    const options = [
      0,
      draw.flag(),
      draw.of(null, mask.maskedFill(mask.lt(-0.5), -Infinity)),
      draw.of(null, 0.2),
    ];
    return { operands: [operand(queries), operand(keys), operand(keys)], options };
  }

  testKernel(forward, (draw) => {
    const { operands, options } = drawn(draw);
    return { args: [...operands, ...options] };
  });

  testKernel(`${forward}_backward`, (draw) => {
    const { operands, options } = drawn(draw);
    const [output, logSums] = results(forward, [...operands, ...options]);
    return { args: [torch.randnLike(output), ...operands, output, logSums, ...options] };
  });
});

describe('convolution', () => {
  const inLayout = (draw: Draw, shape: number[]) =>
    torch
      .randn(shape)
      .contiguous({ memoryFormat: draw.int(0, 2) > 0 ? 'contiguous_format' : 'channels_last' });
  const settings = (stride: number[], padding: number[], dilation: number[]) => [
    stride,
    padding,
    dilation,
    false,
    [0, 0],
    1,
  ];

  function byThree(draw: Draw, batch: number, [channels, filters]: number[], sides: number[]) {
    const padding = [draw.int(0, 2), draw.int(0, 2)];
    const operands = [inLayout(draw, [batch, channels, ...sides]), inLayout(draw, [filters, channels, 3, 3])];
    return { operands, rest: settings([1, 1], padding, [1, 1]) };
  }

  const kinds = {
    ' with 3x3 filters': (draw: Draw) =>
      byThree(draw, draw.int(1, 7), [draw.int(16, 40), draw.int(16, 40)], [draw.int(5, 45), draw.int(5, 45)]),
    ' with few channels': (draw: Draw) => {
      const channels = draw.int(1, 3);
      const input = torch.randn([draw.int(1, 5), channels, draw.int(9, 30), draw.int(9, 30)]);
      const weight = torch.randn([draw.int(1, 40), channels, ...draw.shape(2, 5)]);
      return {
        operands: [input, weight],
        rest: settings(draw.shape(2, 3), [draw.int(0, 3), draw.int(0, 3)], draw.shape(2, 2)),
      };
    },
  };

  function backward(draw: Draw, { operands, rest }: ReturnType<typeof byThree>, wanted: boolean[]) {
    const grad = inLayout(draw, results('convolution', [...operands, null, ...rest])[0].shape);
    return { args: [grad, ...operands, [operands[1].shape[0]], ...rest, wanted] };
  }

  for (const [about, drawn] of Object.entries(kinds)) {
    testKernel(
      'convolution',
      (draw) => {
        const { operands, rest } = drawn(draw);
        return { args: [...operands, maybe(draw, [operands[1].shape[0]]), ...rest] };
      },
      about,
    );
    testKernel(
      'convolution_backward',
      (draw) => backward(draw, drawn(draw), [draw.flag(), true, draw.flag()]),
      about,
    );
  }

  test.each([
    ['filters that are taken in several parts', [18, 400, 4, 4], 200],
    ['a batch that is taken in several chunks', [12, 32, 30, 30], 64],
    ['chunks that do not divide evenly', [21, 20, 26, 30], 40],
    ['a long sum over channels', [18, 256, 4, 4], 64],
  ])('both passes agree with float64 for %s', (_, shape, filters) => {
    torch.manualSeed(0);
    const operands = [torch.randn(shape), torch.randn(filters, shape[1], 3, 3)];
    const rest = settings([1, 1], [1, 1], [1, 1]);
    const grad = torch.randn([shape[0], filters, ...shape.slice(2)]);
    const threads = torch.getNumThreads();
    try {
      for (const count of [1, 2, 3]) {
        torch.setNumThreads(count);
        expect(agrees('convolution', { args: [...operands, torch.randn(filters), ...rest] })).toBe(true);
        expect(
          agrees('convolution_backward', {
            args: [grad, ...operands, [filters], ...rest, [true, true, true]],
          }),
        ).toBe(true);
      }
    } finally {
      torch.setNumThreads(threads);
    }
  });
});
