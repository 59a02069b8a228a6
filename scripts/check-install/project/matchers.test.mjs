import { torch } from 'fulmen';
import { tensorMatchers } from 'fulmen/testing';
import { expect, test } from 'vitest';

expect.extend(tensorMatchers);

test('vitest compares tensors', () => {
  expect(torch.tensor([1, 2])).toEqual(torch.tensor([1, 2]));
  expect(torch.tensor([1, 2])).not.toEqual(torch.tensor([1, 3]));
  expect(torch.tensor([1, 2])).toBeCloseToTensor([1, 2.1], { atol: 0.2 });
  expect(() => expect(torch.tensor([1, 2])).toHaveShape([3])).toThrow('float32[2]');
});
