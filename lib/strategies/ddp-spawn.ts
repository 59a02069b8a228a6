// Distributed data parallel without running the script again.
import { DDPStrategy } from './ddp';

/** `strategy: 'ddp_spawn'`: the caller is rank 0, and the other ranks are rebuilt from its objects. */
export class DDPSpawnStrategy extends DDPStrategy {
  static override distributedBackend = 'ddp_spawn';
  protected static override spawns = true;
}
