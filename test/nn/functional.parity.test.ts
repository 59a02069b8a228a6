import { F } from 'fulmen';
import { disagreements, locate, type Calls } from '../support/calls';
import { reference } from '../support/reference';

const calls = { ...reference<Calls>('functional'), ...reference<Calls>('losses') };

test.each(Object.keys(calls))(
  "%s gives PyTorch's values and gradients, and frees its intermediates",
  (path) => {
    expect(disagreements(path, calls[path])).toEqual([]);
  },
);

test('every function of F has been compared', () => {
  const compared = Object.keys(calls).map((path) => locate(path)[1]);
  expect(Object.keys(F).filter((name) => !compared.includes(name))).toEqual([]);
});
