// Calls the hand-written functions and methods with arguments of any type.
import { F, nn, torch } from 'fulmen';
import * as generated from '#lib/tensor/generated/torch';
import { methodOperators } from '#lib/tensor/generated/methods';
import { camelCase } from '#lib/common/names';
import type { Subject } from './subject';
import { callText, Values } from './values';

/** What touches files, changes the process for later calls, or is no part of the API. */
const LEFT_OUT = /^(load|save|set[A-Z]|useDeterministic|[A-Z_]|constructor$)/;

/** A subject for each function of `holder` but those in `except`. `receiver` draws its `this`. */
export function functionsOf(
  label: string,
  holder: object,
  except: readonly string[] = [],
  receiver: (values: Values) => unknown = () => holder,
): Subject[] {
  return Object.entries(Object.getOwnPropertyDescriptors(holder)).flatMap(([key, { value, enumerable }]) => {
    // A module's exports are enumerable getters, and a class's accessors are not.
    const member: unknown = enumerable ? Reflect.get(holder, key) : value;
    if (typeof member !== 'function' || LEFT_OUT.test(key) || except.includes(key)) return [];
    const name = `${label}.${key}`;
    const draw: Subject['draw'] = (pick) => {
      const values = new Values(pick);
      const self = receiver(values);
      const tensors = values.list(values.tensor, pick([0, 0, 1, 1, 1, 2, 2, 3]));
      const args = [...tensors, ...values.list(values.anything, pick([0, 1, 1, 2, 2, 3, 4]))];
      const text = callText(name, self instanceof torch.Tensor ? [self, ...args] : args);
      return { text, run: (): unknown => Reflect.apply(member, self, args) };
    };
    return [{ name, count: 100, draw }];
  });
}

/** The generated functions share one parser, which `F`'s few generated ones try. */
export function functions(): Subject[] {
  return [
    ...functionsOf('torch', torch, Object.keys(generated)),
    ...functionsOf('Tensor', torch.Tensor.prototype, methodOperators.map(camelCase), ({ tensor }) =>
      tensor(),
    ),
    ...functionsOf('autograd', torch.autograd),
    ...functionsOf('F', F),
    ...functionsOf('init', nn.init),
    ...functionsOf('utils', nn.utils),
    ...functionsOf('rnn', nn.utils.rnn),
  ];
}
