// `torch.amp`: automatic mixed precision.
export { autocast } from '../tensor';
export { GradScaler, type GradScalerOptions, type GradScalerStateDict } from './grad-scaler';
