// What a checkpoint must hold under the key `fulmen`, for a resumed run to trust its types.
import {
  among,
  fields,
  flag,
  is,
  list,
  number,
  omissible,
  optional,
  table,
  text,
  whole,
} from '../../common/layout';
import { Tensor } from '../../tensor';

const count = whole();
const tensor = is('a tensor', (value) => value instanceof Tensor);
const object = fields({});
const anything = (): undefined => undefined;

const progress = fields({
  next: among('epochStart', 'batch', 'validation', 'stepSchedulers', 'epochSchedulers'),
  epoch: count,
  batches: count,
  totalBatches: count,
  globalStep: count,
  loggerStep: omissible(count),
});

const feed = fields({
  seed: number,
  epoch: whole(-1),
  batches: count,
  worldSize: whole(1),
  stream: optional(object),
});
const position = fields({ seed: optional(number), feeds: list(feed), lapped: omissible(list(count)) });

const series = fields({
  key: text,
  name: text,
  settings: fields({ reduceFx: among('mean', 'sum', 'max', 'min') }),
  total: number,
  weight: number,
});
const logbook = fields({
  published: fields({ callback: object, logged: object, progressBar: object }),
  loggedAt: omissible(table(object)),
  epoch: fields({
    series: list(fields({ state: series, metric: optional(text) })),
    metrics: table(fields({ updates: count, values: object })),
    unsaved: omissible(list(text)),
  }),
});

const round = fields({
  hook: optional(text),
  waiting: list(text),
  count: omissible(count),
  isUnsettled: omissible(flag),
  source: omissible(position),
});
const window = fields({ batches: count, weight: number, gradients: list(optional(tensor)) });

const rank = fields({
  logbook,
  random: optional(list(tensor)),
  data: optional(position),
  round: optional(round),
  outputs: optional(list(anything)),
  windows: optional(list(optional(window))),
});

const rewind = fields({
  callbacks: table(is('a state', (value) => value != null)),
  schedules: optional(fields({ states: list(object), rates: list(list(anything)) })),
});

/** A checkpoint, of which Lightning's have nothing under that key. */
export const checkpointLayout = fields({
  fulmen: optional(fields({ progress, ranks: list(rank), rewind: optional(rewind) })),
});
