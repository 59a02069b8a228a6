// Datasets, samplers, collation and the DataLoader.
import { registerBuiltIns } from '../serialization';
import { defaultCollate } from './collate';
import { CombinedLoader } from './combined-loader';
import { DataLoader } from './data-loader';
import { Dataset, IterableDataset } from './dataset';
import { ConcatDataset, randomSplit, Subset, TensorDataset } from './datasets';
import { BatchSampler, DistributedSampler, RandomSampler, Sampler } from './samplers';
import { SequentialSampler, SubsetRandomSampler, WeightedRandomSampler } from './samplers';

export {
  CombinedLoader,
  ConcatDataset,
  DataLoader,
  Dataset,
  defaultCollate,
  IterableDataset,
  randomSplit,
  Subset,
  TensorDataset,
};
export { BatchSampler, DistributedSampler, RandomSampler, Sampler };
export { SequentialSampler, SubsetRandomSampler, WeightedRandomSampler };
export type { Collated, CollateOptions, PerField } from './collate';
export type { BatchTree, CombinedBatch, CombinedItem, LoaderTree } from './combined-loader';
export type { DataLoaderOptions } from './data-loader';
export type { DatasetLike, MapDataset, OpenStream, Stream, StreamContext } from './dataset';
export type { Epoch } from './epoch';
export type { DataFeed, FeedOptions } from './feed';
export type { FeedState } from './feed-state';
export type { CombinationMode } from './lockstep';
export type { SampleContext } from './randomness';
export type { LoadedBatch, StreamPosition } from './reader';
export type { BatchSamplerOptions, DistributedSamplerOptions, RandomSamplerOptions } from './samplers';
export type { SamplerContext, SamplerLike, WeightedRandomSamplerOptions } from './samplers';

registerBuiltIns('data', {
  CombinedLoader,
  ConcatDataset,
  DataLoader,
  Dataset,
  defaultCollate,
  IterableDataset,
  Subset,
  TensorDataset,
});
registerBuiltIns('data', { BatchSampler, DistributedSampler, RandomSampler, Sampler });
registerBuiltIns('data', { SequentialSampler, SubsetRandomSampler, WeightedRandomSampler });
