// Writes one TensorBoard event file, after `torch.utils.tensorboard.SummaryWriter`.
import { bindArguments, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import { Tensor } from '../../tensor';
import type { BackgroundWriter } from '../background-writer';
import { checkStep, flatten, plainHyperparams, toNumber, type MetricValue } from '../values';
import { eventWriter } from './event-files';
import { encode, eventRecord } from './events';
import { histogramOf, type Bins } from './histogram';
import { imageOf, type DataFormat } from './images';

/** When something was recorded. */
export interface Moment {
  /** The step to show it at; 0 by default. */
  globalStep?: number;
  /** Seconds since 1970; now by default. */
  walltime?: number | null;
}

type When = Arguments<Moment, ['globalStep', 'walltime']>;
type HistogramOptions = Moment & { bins?: Bins };
type ImageOptions = Moment & { dataformats?: DataFormat };
type ImageArguments = Arguments<ImageOptions, ['globalStep', 'walltime', 'dataformats']>;

const NOW = { globalStep: 0, walltime: null };
const DT_STRING = 7;
const STATUS_SUCCESS = 1;
const HPARAM_TYPES: Record<string, number> = { string: 1, boolean: 2, number: 3 };

/**
 * Records values for TensorBoard. Its methods are synchronous, so steps may call them, and the file is
 * written in the background. It holds no file open.
 */
export class SummaryWriter {
  private readonly writer: BackgroundWriter<Buffer> | undefined;

  /** With `null` for a folder, it checks its arguments and writes nothing. */
  constructor(readonly logDir: string | null) {
    if (logDir !== null) this.writer = eventWriter(logDir);
  }

  /** Records a number. */
  addScalar(tag: string, scalarValue: MetricValue, ...args: When): void {
    const moment = bindArguments<Moment>('addScalar', args, NOW);
    this.add('addScalar', tag, { simpleValue: toNumber('addScalar', tag, scalarValue) }, moment);
  }

  /** Records the distribution of a tensor's finite values. */
  addHistogram(
    tag: string,
    values: Tensor,
    ...args: Arguments<HistogramOptions, ['globalStep', 'bins', 'walltime']>
  ): void {
    const call = 'addHistogram';
    const options = bindArguments<HistogramOptions>(call, args, {
      globalStep: 0,
      bins: 'tensorflow',
      walltime: null,
    });
    if (!(values instanceof Tensor))
      throw new TypeError(`${call}: expected a tensor, received ${describe(values)}.`);
    const histo = histogramOf(call, values, options.bins);
    if (histo) this.add(call, tag, { histo }, options);
    else warn(`${call}: ${describe(tag)} has no finite value, and is left out.`);
  }

  /** Records an image, `[C, H, W]` by default: uint8, or with values from 0 to 1. */
  addImage(tag: string, imgTensor: Tensor, ...args: ImageArguments): void {
    const options = bindArguments<ImageOptions>('addImage', args, { ...NOW, dataformats: 'CHW' });
    this.add('addImage', tag, { image: imageOf('addImage', imgTensor, options.dataformats) }, options);
  }

  /** Records a batch of images, `[N, C, H, W]` by default, eight to a row. `makeGrid` offers other layouts. */
  addImages(tag: string, imgTensor: Tensor, ...args: ImageArguments): void {
    const options = bindArguments<ImageOptions>('addImages', args, { ...NOW, dataformats: 'NCHW' });
    this.add('addImages', tag, { image: imageOf('addImages', imgTensor, options.dataformats) }, options);
  }

  /** Records text, which TensorBoard renders as Markdown. */
  addText(tag: string, textString: string, ...args: When): void {
    const moment = bindArguments<Moment>('addText', args, NOW);
    if (typeof textString !== 'string')
      throw new TypeError(`addText: expected a string, received ${describe(textString)}.`);
    const tensor = { dtype: DT_STRING, shape: { dim: [{ size: 1 }] }, stringVal: [textString] };
    this.add(
      'addText',
      `${tag}/text_summary`,
      { tensor, metadata: { pluginData: { pluginName: 'text' } } },
      moment,
    );
  }

  /** Fills this run's row in the HParams tab. Its columns of metrics are the scalars named in `metricDict`. */
  addHparams(
    hparamDict: Readonly<Record<string, unknown>>,
    metricDict: Readonly<Record<string, MetricValue>>,
    ...args: When
  ): void {
    const moment = bindArguments<Moment>('addHparams', args, NOW);
    const params = flatten(plainHyperparams('addHparams', hparamDict));
    for (const [tag, value] of Object.entries(metricDict)) this.addScalar(tag, value, moment);
    const experiment = {
      hparamInfos: params.map(([name, value]) => ({ name, type: HPARAM_TYPES[typeof value] })),
      metricInfos: Object.keys(metricDict).map((tag) => ({ name: { tag } })),
    };
    const parts = {
      experiment: { experiment },
      session_start_info: {
        start: { hparams: params.map(([key, value]) => ({ key, value: { [typeof value]: value } })) },
      },
      session_end_info: { end: { status: STATUS_SUCCESS } },
    };
    for (const [name, part] of Object.entries(parts)) {
      const metadata = { pluginData: { pluginName: 'hparams', content: encode('Hparams', part) } };
      this.add('addHparams', `_hparams_/${name}`, { metadata }, moment);
    }
  }

  /** Resolves once all that was recorded is in the file. */
  async flush(): Promise<void> {
    await this.writer?.flush();
  }

  /** @internal {@link flush} for a call at every step. */
  async save(): Promise<void> {
    await this.writer?.save();
  }

  /** The same as {@link flush}. */
  close(): Promise<void> {
    return this.flush();
  }

  private add(call: string, tag: string, value: object, { globalStep, walltime }: Required<Moment>): void {
    if (typeof tag !== 'string')
      throw new TypeError(`${call}: the tag must be a string, received ${describe(tag)}.`);
    const event = { wallTime: walltime ?? Date.now() / 1000, step: checkStep(call, globalStep) };
    // Waiting for the end of the caller's turn lets one write take all of a step's records.
    if (this.writer?.add(eventRecord({ ...event, summary: { value: [{ tag, ...value }] } })) === 1) {
      queueMicrotask(() => void this.save());
    }
  }
}
