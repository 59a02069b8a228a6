// The small vocabulary that hooks, loggers and loops share.

/** A value, or a promise of it. Returning the plain value keeps a hook off the event loop altogether. */
export type Awaitable<T> = T | PromiseLike<T>;

/** The Trainer method that is running. */
export type TrainerFn = 'fit' | 'validate' | 'test' | 'predict';

/** The loop that is running. */
export type RunningStage = 'train' | 'sanity_check' | 'validate' | 'test' | 'predict';

/** Logged values by name. */
export type Metrics = Record<string, number>;

/** Saved state: plain containers, numbers, strings and tensors. */
export type State = Record<string, unknown>;

/** `Options`, each of which may also be `null`, as Python's `None`, for its default. */
export type Nullable<Options> = { [Name in keyof Options]: Options[Name] | null | undefined };
