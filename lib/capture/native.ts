// The part of the core addon that `native/capture` supplies, typed.
import { native as core, type Handle, type NativeScalar, type Opaque } from '../tensor/native';

/** One stream of steps, with its tape of calls and its programs. */
export type Session = Opaque<'session'>;

interface CaptureAddon {
  newSession(
    ownKernels: boolean,
    poisons: boolean,
    cuda: Opaque<'graphs'> | null,
    usesGraphs: boolean,
  ): Session;
  releaseGraphs(): void;
  /** Whether operators try Fulmen's CPU kernels first, outside any session. */
  useOwnKernels(used: boolean): void;
  beginCompiledStep(session: Session): void;
  /** Gives `null` if the step was replayed, or else why not, which is empty for a step that is merely new. */
  endCompiledStep(session: Session): string | null;
  countPrograms(session: Session): number;
  /** Gives the value, or `null` if it is to come from `takeReads`. */
  readLater(tensor: Handle): NativeScalar | null;
  takeReads(session: Session): NativeScalar[];
  /** The same, after running the calls that were put off. */
  takeAllReads(session: Session): NativeScalar[];
  leadsTo(output: Handle, leaves: Handle[]): boolean;
  /** Whether a call that may have been put off makes the tensor, or might write to it. */
  isTouched(tensor: Handle): boolean;
  /** Whether a function of the addon has called the JavaScript that is running. */
  isInCallback(): boolean;
  aside<T>(body: () => T): T;
}

/** The core addon. */
export const native = core as unknown as CaptureAddon;
