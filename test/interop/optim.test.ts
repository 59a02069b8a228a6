import { mkdtempSync, rmSync } from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { optim, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { construct } from '../support/options';
import { runPython } from '../support/python';
import { reference } from '../support/reference';
import { setUpScheduler, type SchedulerCase } from '../support/schedulers';

const folder = mkdtempSync(path.join(os.tmpdir(), 'fulmen-optim-'));
afterAll(() => rmSync(folder, { recursive: true }));

/** Saves `value`, runs `script` on it as `saved`, and loads what the script leaves there. */
async function throughPython<T>(value: T, script: string): Promise<T> {
  const file = path.join(folder, 'state.pt');
  await torch.save(value, file);
  runPython(
    '-c',
    `import sys, torch\nsaved = torch.load(sys.argv[1], weights_only=True)\n${script}\ntorch.save(saved, sys.argv[1])`,
    file,
  );
  return torch.load<T>(file);
}

test('a run can pass to PyTorch through a file and come back, with each optimizer', async () => {
  const start = (name: string, from: Tensor) => {
    const param = from.detach().clone().requiresGrad_();
    const own = { SGD: { momentum: 0.9 }, LBFGS: { maxIter: 2 } }[name];
    const optimizer = construct<optim.Optimizer>(optim, name, [param], { lr: 0.1, ...own });
    const closure = () => {
      optimizer.zeroGrad();
      const loss = param.pow(4).sum();
      loss.backward();
      return loss;
    };
    const train = (steps: number) => {
      for (let i = 0; i < steps; i++) optimizer.step(closure);
      return { name, param: param.detach(), state: optimizer.stateDict() };
    };
    return { optimizer, train };
  };
  const initial = torch.tensor(
    [
      [0.9, -0.5, 0.3],
      [0.2, 0.7, -0.4],
    ],
    { dtype: 'float64' },
  );
  const names = [
    'SGD',
    'Adam',
    'AdamW',
    'RMSprop',
    'Adagrad',
    'Adadelta',
    'LBFGS',
    'Adamax',
    'NAdam',
    'RAdam',
    'Adafactor',
    'Muon',
  ];
  const runs = await throughPython(
    names.map((name) => start(name, initial).train(3)),
    `
for run in saved:
    param = run["param"].requires_grad_()
    optimizer = getattr(torch.optim, run["name"])([param])
    optimizer.load_state_dict(run["state"])
    def closure():
        optimizer.zero_grad()
        loss = param.pow(4).sum()
        loss.backward()
        return loss
    for _ in range(3):
        optimizer.step(closure)
    run["state"] = optimizer.state_dict()`,
  );
  for (const { name, param, state } of runs) {
    const { optimizer, train } = start(name, param);
    optimizer.loadStateDict(state);
    // PyTorch widens NAdam's float32 product of momenta as it loads it.
    const rtol = name === 'NAdam' ? 1e-6 : 1e-9;
    assertClose(train(3).param, start(name, initial).train(9).param, { rtol, atol: 1e-12 });
  }
});

test('a schedule can pass to PyTorch through a file and come back, with each scheduler', async () => {
  const cases = Object.values(reference<Record<string, SchedulerCase>>('schedulers'));
  const states = cases.map((recorded) => {
    const { optimizer, scheduler, trace } = setUpScheduler(recorded);
    trace(0, 3);
    return { optimizer: optimizer.stateDict(), scheduler: scheduler.stateDict() };
  });
  const returned = await throughPython(
    states,
    `
from schedulers import CASES, build, make_optimizer
for state, (name, options, *inputs) in zip(saved, CASES):
    optimizer = make_optimizer()
    scheduler = build(name, options, optimizer)
    optimizer.load_state_dict(state["optimizer"])
    scheduler.load_state_dict(state["scheduler"])
    for step in range(3, 11):
        optimizer.step()
        scheduler.step(*[values[step] for values in inputs])
    state.update(optimizer=optimizer.state_dict(), scheduler=scheduler.state_dict())`,
  );
  cases.forEach((recorded, i) => {
    const { optimizer, scheduler, trace } = setUpScheduler(recorded);
    optimizer.loadStateDict(returned[i].optimizer);
    scheduler.loadStateDict(returned[i].scheduler);
    assertClose(trace(11, 20), recorded.trace.slice(11), { rtol: 1e-12, atol: 1e-15 });
  });
});
