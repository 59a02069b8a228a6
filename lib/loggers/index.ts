// Loggers: where a run's metrics and hyperparameters go.
import { registerBuiltIns } from '../serialization';
import { CSVLogger } from './csv-logger';
import { MLFlowLogger } from './mlflow/mlflow-logger';
import { TensorBoardLogger } from './tensorboard/tensorboard-logger';

export { CSVLogger, type CSVLoggerOptions } from './csv-logger';
export { MLFlowLogger, type MLFlowLoggerOptions } from './mlflow/mlflow-logger';
export { makeGrid, type DataFormat, type MakeGridOptions } from './tensorboard/images';
export { SummaryWriter } from './tensorboard/summary-writer';
export { TensorBoardLogger, type TensorBoardLoggerOptions } from './tensorboard/tensorboard-logger';
export type { FolderLoggerOptions } from './folder-logger';
export type { MetricValue } from './values';

registerBuiltIns('loggers', { CSVLogger, MLFlowLogger, TensorBoardLogger });
