// Deep Q-learning of a pole on a cart, from a replay buffer that an iterable dataset samples.
import {
  DataLoader,
  F,
  IterableDataset,
  LightningModule,
  nn,
  optim,
  seedEverything,
  torch,
  type Tensor,
} from 'fulmen';
import { callback, quietTrainer } from '../support/training';

type Move = [state: number[], action: number, fell: boolean, next: number[]];

const atRest = () => torch.rand(4).sub(0.5).div(10).tolist<number[]>();

/** A fiftieth of a second, with the cart pushed to the left (0) or the right (1). */
function push(state: number[], action: number): Move {
  const [place, speed, angle, spin] = state;
  const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
  const thrust = ((action ? 10 : -10) + 0.05 * spin ** 2 * sin) / 1.1;
  const turn = (9.8 * sin - cos * thrust) / (2 / 3 - cos ** 2 / 22);
  const rates = [speed, thrust - (turn * cos) / 22, spin, turn];
  const next = state.map((value, i) => value + rates[i] / 50);
  return [state, action, Math.abs(place) > 2.4 || Math.abs(angle) > 0.21, next];
}

class Replay extends IterableDataset<Move> {
  constructor(readonly moves: Move[]) {
    super();
  }
  *[Symbol.iterator]() {
    for (const i of torch.randint(this.moves.length, [6400]).tolist<number[]>()) yield this.moves[i];
  }
}

const network = () => new nn.Sequential(new nn.Linear(4, 64), new nn.ReLU(), new nn.Linear(64, 2));

class DQN extends LightningModule {
  net = network();
  target = network();
  moves: Move[] = [];
  state = atRest();

  choose(state: number[]) {
    return torch.noGrad(() => this.net.forward(torch.tensor(state)).argmax().item());
  }
  play(epsilon: number) {
    const explores = torch.rand(1).item() < epsilon;
    const move = push(this.state, explores ? torch.randint(2, [1]).item() : this.choose(this.state));
    const [, , fell, next] = move;
    this.moves.push(move);
    this.state = fell ? atRest() : next;
    return fell;
  }
  override trainDataloader() {
    while (this.moves.length < 1000) this.play(1);
    return new DataLoader(new Replay(this.moves), { batchSize: 128 });
  }
  override trainingStep([states, actions, fell, next]: Tensor[]) {
    this.log('falls', this.play(0.2), { onStep: false, onEpoch: true, reduceFx: 'sum' });
    if (this.globalStep % 10 === 0) this.target.loadStateDict(this.net.stateDict());
    const values = this.net.forward(states).gather(1, actions.long().unsqueeze(-1)).squeeze(-1);
    const future = torch.noGrad(() => this.target.forward(next).max(1).values.mul(0.9).set(fell, -1));
    return F.mseLoss(values, future);
  }
  override configureOptimizers() {
    return new optim.Adam(this.net.parameters(), { lr: 1e-2 });
  }
}

/** The mean number of moves, of at most 200, for which the pole stays up. */
function balance(model: DQN): number {
  let moves = 0;
  for (let game = 0; game < 5; game++) {
    let [state, fell] = [atRest(), false];
    for (let i = 0; i < 200 && !fell; i++, moves++) [, , fell, state] = push(state, model.choose(state));
  }
  return moves / 5;
}

test('a DQN learns to balance the pole', async () => {
  seedEverything(1);
  const model = new DQN();
  expect(balance(model)).toBeLessThan(50);
  // Q-learning does not improve steadily, so the best epoch counts.
  const scores: number[] = [];
  const callbacks = [callback({ onTrainEpochEnd: () => void scores.push(balance(model)) })];
  const { steps, metrics } = await quietTrainer({ maxEpochs: 8, callbacks }).fit(model);
  expect(steps).toBe(400);
  expect(metrics.falls).toBe(model.moves.slice(-50).filter(([, , fell]) => fell).length);
  expect(Math.max(...scores)).toBeGreaterThan(100);
});
