import { nn, torch } from 'fulmen';
import { tensorMatchers } from 'fulmen/testing';
import { inProcess } from '../support/node';

expect.extend(tensorMatchers);

function sparseGradient() {
  const table = new nn.Embedding(3, 2, { sparse: true });
  table
    .forward(torch.tensor([1]).long())
    .sum()
    .backward();
  return table.weight.grad;
}

describe('toEqual', () => {
  test.each([
    ['scalars', () => torch.tensor(2)],
    ['matrices', () => torch.arange(6).reshape(2, 3)],
    ['NaN', () => torch.tensor([NaN, 1])],
    ['empty tensors', () => torch.zeros([0, 3])],
    ['sparse tensors', sparseGradient],
    ['tensors with no data', () => torch.empty([2], { device: 'meta' })],
    ['nested tensors', () => ({ batch: [torch.tensor([true, false])] })],
  ])('takes equal %s for equal', (_name, make) => {
    expect(make()).toEqual(make());
  });

  test.each([
    ['an element', () => torch.tensor([1, 3])],
    ['the dtype', () => torch.tensor([1, 2]).double()],
    ['the shape', () => torch.tensor([[1, 2]])],
    ['not being a tensor', () => [1, 2]],
  ])('tells tensors apart by %s', (_name, make) => {
    expect(torch.tensor([1, 2])).not.toEqual(make());
  });

  test('compares a parameter with a tensor', () => {
    expect(new nn.Parameter(torch.ones([2]))).toEqual(torch.ones([2]));
  });

  test('takes a freed tensor for equal only to itself', () => {
    const freed = torch.ones([2]);
    freed.dispose();
    expect([freed]).toEqual([freed]);
    expect(freed).not.toEqual(torch.ones([2]));
  });

  test('of an expect that is loaded after Fulmen names the tester, which then serves', () => {
    const refusal = inProcess(({ torch }) => {
      /* eslint-disable @typescript-eslint/no-require-imports -- the program travels as text */
      const { expect: late } = require('expect') as {
        expect: jest.Expect & { addEqualityTesters(testers: unknown[]): void };
      };
      const { tensorEquality } = require('fulmen/testing') as { tensorEquality: () => boolean };
      const compare = () => late(torch.tensor([1, 2])).toEqual(torch.tensor([1, 2]));
      try {
        compare();
      } catch (error) {
        late.addEqualityTesters([tensorEquality]);
        compare();
        return String(error);
      }
    });
    expect(refusal).toMatch(/addEqualityTesters.*fulmen\/testing/);
  });
});

describe('toBeCloseToTensor', () => {
  test('allows rounding', () => {
    expect({ loss: torch.tensor([0.1]).add(0.2) }).toBeCloseToTensor({ loss: torch.tensor([0.3]) });
  });

  test('reads numbers in the dtype of a floating tensor', () => {
    expect(torch.tensor([[0.1, 0.2]]).half()).toBeCloseToTensor([[0.1, 0.2]], { rtol: 0, atol: 0 });
  });

  test('does not round numbers to the dtype of an integer tensor', () => {
    const labels = torch.tensor([1, 2]).long();
    expect(labels).toBeCloseToTensor([1, 2]);
    expect(labels).not.toBeCloseToTensor([1.5, 2]);
  });

  test('names the worst element', () => {
    expect(() => expect(torch.tensor([1, 2, 3])).toBeCloseToTensor([1, 2, 5])).toThrow(
      /flat index 2, is 3 where 5/,
    );
  });

  test('refuses an unknown option', () => {
    expect(() => expect(1).toBeCloseToTensor(1, { tol: 1 } as never)).toThrow(/toBeCloseToTensor.*tol/);
  });
});

test('toHaveShape gives the shape found and the one expected', () => {
  expect(torch.zeros([2, 3])).toHaveShape([2, 3]);
  expect(() => expect(torch.zeros([2, 3])).toHaveShape([3, 2])).toThrow(
    'received float32[2, 3], expected the shape [3, 2]',
  );
});

test('toHaveDtype can be negated', () => {
  expect(torch.zeros([2])).not.toHaveDtype('int64');
  expect(() => expect(torch.zeros([2])).not.toHaveDtype('float32')).toThrow("another dtype than 'float32'");
});

test('a negated matcher does not pass for what is no tensor', () => {
  expect(() => expect([1, 2]).not.toHaveShape([3])).toThrow('expected a tensor, received [1, 2]');
});
