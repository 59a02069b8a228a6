// Teaches an agent to balance a pole by proximal policy optimization (Schulman et al., 2017). The module makes its own
// training data: every few epochs, the Trainer asks it for a loader of fresh experience.
import {
  DataLoader,
  distributions,
  F,
  LightningModule,
  nn,
  optim,
  TensorDataset,
  torch,
  Trainer,
} from 'fulmen';
import type { Tensor } from 'fulmen';
import { example, run, saveModel, type Options } from '../support/command';
import { CartPole, MAX_STEPS } from './cart-pole';

const CARTS = 16;
const ROLLOUT_STEPS = 64;
const PASSES_PER_ROLLOUT = 8;
const DISCOUNT = 0.98;
/** How far an advantage trusts later rewards over the critic: the λ of generalised advantage estimation. */
const LAMBDA = 0.9;
/** How far one rollout may move the probability of an action, as a share of it. */
const CLIP = 0.2;
const ENTROPY_BONUS = 0.01;

const network = (outputs: number) =>
  new nn.Sequential(
    new nn.Linear(4, 64),
    new nn.Tanh(),
    new nn.Linear(64, 64),
    new nn.Tanh(),
    new nn.Linear(64, outputs),
  );

const newCarts = () => Array.from({ length: CARTS }, () => new CartPole());

class Agent extends LightningModule<{ lr: number; batchSize: number }> {
  actor = network(2);
  critic = network(1);
  carts = newCarts();

  policy(states: Tensor) {
    return new distributions.Categorical({ logits: this.actor.forward(states) });
  }

  /** The discounted reward to come, times `1 − DISCOUNT` so that it lies between 0 and 1. */
  value(states: Tensor): Tensor {
    return this.critic.forward(states).squeeze(-1);
  }

  observe(carts: CartPole[]): Tensor {
    return torch.tensor(
      carts.map(({ state }) => state),
      { device: this.device },
    );
  }

  /** Moves every cart one step, and replaces those whose episode is over. */
  explore() {
    const { carts } = this;
    const states = this.observe(carts);
    const policy = this.policy(states);
    const actions = policy.sample();
    actions.unbind().forEach((action, i) => carts[i].step(action.item()));
    this.carts = carts.map((cart) => (cart.isOver ? new CartPole() : cart));

    const unless = (test: (cart: CartPole) => boolean) =>
      states.newTensor(carts.map((cart) => (test(cart) ? 0 : 1)));
    // An episode that only ran out of time still had a future, so its last state keeps its value.
    const future = this.value(this.observe(carts)).mul(unless((cart) => cart.hasFallen));
    const surprises = future
      .mul(DISCOUNT)
      .add(1 - DISCOUNT)
      .sub(this.value(states));
    return {
      states,
      actions,
      logProbs: policy.logProb(actions),
      surprises,
      goesOn: unless((cart) => cart.isOver),
    };
  }

  override trainDataloader() {
    const experience = torch.noGrad(() => {
      const steps = Array.from({ length: ROLLOUT_STEPS }, () => this.explore());
      // Each advantage is its step's surprise, plus a share of the next step's advantage.
      for (let t = steps.length - 2; t >= 0; t--) {
        steps[t].surprises.addcmul_(steps[t].goesOn, steps[t + 1].surprises, { value: DISCOUNT * LAMBDA });
      }
      const joined = (name: keyof (typeof steps)[0]) => torch.cat(steps.map((step) => step[name]));
      const [states, advantages] = [joined('states'), joined('surprises')];
      const returns = advantages.add(this.value(states));
      return new TensorDataset(states, joined('actions'), joined('logProbs'), advantages, returns);
    });
    return new DataLoader(experience, { batchSize: this.hparams.batchSize, shuffle: true });
  }

  override trainingStep([states, actions, oldLogProbs, advantages, returns]: Tensor[]): Tensor {
    const policy = this.policy(states);
    const ratio = policy.logProb(actions).sub(oldLogProbs).exp();
    const scaled = advantages.sub(advantages.mean()).div(advantages.std({ correction: 0 }).add(1e-8));
    const gain = ratio.mul(scaled).minimum(ratio.clamp(1 - CLIP, 1 + CLIP).mul(scaled));
    return F.mseLoss(this.value(states), returns).sub(gain.add(policy.entropy().mul(ENTROPY_BONUS)).mean());
  }

  override configureOptimizers() {
    return new optim.Adam(this.parameters(), { lr: this.hparams.lr });
  }

  /** The mean length of new episodes. */
  play(): number {
    const carts = newCarts();
    for (let playing = carts; playing.length > 0; playing = playing.filter((cart) => !cart.isOver)) {
      const actions = torch.noGrad(() => this.policy(this.observe(playing)).sample());
      actions.unbind().forEach((action, i) => playing[i].step(action.item()));
    }
    return carts.reduce((total, { steps }) => total + steps, 0) / CARTS;
  }
}

async function main({ epochs, batchSize, lr, out }: Options): Promise<void> {
  const agent = new Agent({ lr, batchSize });
  const before = agent.play();
  const trainer = new Trainer({
    maxEpochs: epochs,
    reloadDataloadersEveryNEpochs: PASSES_PER_ROLLOUT,
    logger: false,
    enableCheckpointing: false,
  });
  await trainer.fit(agent);
  console.log(
    `held-out steps: ${before.toFixed(1)} before, ${agent.play().toFixed(1)} after, of at most ${MAX_STEPS}`,
  );
  await saveModel(agent.actor, { observations: 4, actions: 2 }, out);
}

await run(example('ppo', { epochs: 320, batchSize: 256, lr: 1e-3 }).action(main));
