import { nn } from 'fulmen';

/** A module that only holds `members`, to give them the dotted names that a checkpoint has. */
export function group<Members extends object>(members: Members): nn.Module & Members {
  return Object.assign(new nn.Module(), members);
}
