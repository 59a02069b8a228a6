// The schedulers that `test/reference/schedulers.py` describes, built and stepped as it does.
import { optim, torch } from 'fulmen';
import { camelOptions, construct } from './options';

type Scheduler = optim.lrScheduler.LRScheduler;

export interface SchedulerCase {
  name: string;
  options: object;
  inputs: number[] | null;
  trace: number[][];
  halfway: { scheduler: optim.lrScheduler.SchedulerStateDict; optimizer: optim.OptimizerStateDict };
}

function build(name: string, python: object, optimizer: optim.Optimizer): Scheduler {
  const options = camelOptions(python);
  for (const key of ['lrLambda', 'scaleFn'])
    if (options[key]) options[key] = (step: number) => 1 / (1 + step);
  const parts = options.schedulers as [string, object][] | undefined;
  if (parts) options.schedulers = parts.map((part) => build(...part, optimizer));
  const args = name === 'ChainedScheduler' ? [options.schedulers] : [optimizer, options];
  return construct(optim.lrScheduler, name, ...args);
}

/** The case's optimizer and scheduler, and a function that takes the steps `from` to `to` and gives their trace. */
export function setUpScheduler({ name, options, inputs }: SchedulerCase) {
  const param = () => torch.zeros([1], { requiresGrad: true });
  const optimizer = new optim.SGD([{ params: [param()] }, { params: [param()], lr: 0.5 }], 0.1, 0.9);
  const scheduler = build(name, options, optimizer);
  const trace = (from: number, to: number) =>
    Array.from({ length: to - from }, (_, i) => {
      const row = optimizer.paramGroups.flatMap(({ lr, momentum }) => [lr, momentum]);
      scheduler.step(inputs?.[from + i]);
      return row;
    });
  return { optimizer, scheduler, trace };
}
