// The cart-pole task of Barto, Sutton and Anderson (1983): push a cart left or right to keep a pole upright on it.
import { torch } from 'fulmen';

const GRAVITY = 9.8;
const POLE_MASS = 0.1;
const TOTAL_MASS = 1.1;
const HALF_LENGTH = 0.5;
const PUSH = 10;
const SECONDS_PER_STEP = 0.02;
const TRACK_END = 2.4;
const STEEPEST = (12 * Math.PI) / 180;

/** An episode that lasts this many steps is won. */
export const MAX_STEPS = 500;

/** One episode. Each step earns a reward of 1. */
export class CartPole {
  /** The cart's position and speed, and the pole's angle and spin. */
  state = Array.from(torch.rand([4]), (draw) => (draw.item() - 0.5) / 10);
  steps = 0;

  get hasFallen(): boolean {
    return Math.abs(this.state[0]) > TRACK_END || Math.abs(this.state[2]) > STEEPEST;
  }

  get isOver(): boolean {
    return this.hasFallen || this.steps >= MAX_STEPS;
  }

  /** Pushes the cart left for 0, and right for 1. */
  step(action: number): void {
    const [, speed, angle, spin] = this.state;
    const [sin, cos] = [Math.sin(angle), Math.cos(angle)];
    const drive = ((action === 1 ? PUSH : -PUSH) + POLE_MASS * HALF_LENGTH * spin ** 2 * sin) / TOTAL_MASS;
    const tipping =
      (GRAVITY * sin - cos * drive) / (HALF_LENGTH * (4 / 3 - (POLE_MASS * cos ** 2) / TOTAL_MASS));
    const rates = [speed, drive - (POLE_MASS * HALF_LENGTH * tipping * cos) / TOTAL_MASS, spin, tipping];
    this.state = this.state.map((value, i) => value + SECONDS_PER_STEP * rates[i]);
    this.steps++;
  }
}
