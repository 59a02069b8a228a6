import { assertClose } from 'fulmen/testing';
import { reference } from '../support/reference';
import { setUpScheduler, type SchedulerCase } from '../support/schedulers';

const tolerance = { rtol: 1e-12, atol: 1e-15 };

describe.each(Object.entries(reference<Record<string, SchedulerCase>>('schedulers')))(
  '%s',
  (_title, recorded) => {
    test("gives PyTorch's rates and momenta", () => {
      assertClose(setUpScheduler(recorded).trace(0, 20), recorded.trace, tolerance);
    });

    test("saves every one of PyTorch's keys that carries state", () => {
      const { optimizer, scheduler, trace } = setUpScheduler(recorded);
      trace(0, 10);
      const { _get_lr_called_within_step, ...theirs } = recorded.halfway.scheduler;
      expect(Object.keys(scheduler.stateDict())).toEqual(expect.arrayContaining(Object.keys(theirs)));
      const keysOf = ({ param_groups }: typeof recorded.halfway.optimizer) =>
        Object.keys(param_groups[0]).sort();
      expect(keysOf(optimizer.stateDict())).toEqual(keysOf(recorded.halfway.optimizer));
    });

    test("continues from PyTorch's state dict, and from its own", () => {
      const own = setUpScheduler(recorded);
      own.trace(0, 10);
      for (const saved of [
        recorded.halfway,
        { optimizer: own.optimizer.stateDict(), scheduler: own.scheduler.stateDict() },
      ]) {
        const { optimizer, scheduler, trace } = setUpScheduler(recorded);
        optimizer.loadStateDict(saved.optimizer);
        scheduler.loadStateDict(saved.scheduler);
        assertClose(trace(10, 20), recorded.trace.slice(10), tolerance);
      }
    });
  },
);
