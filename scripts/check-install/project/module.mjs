import { DataLoader, F, LightningModule, nn, optim, TensorDataset, torch, Trainer } from 'fulmen';
import fit from './fit.cjs';

const slope = await fit({ DataLoader, F, LightningModule, nn, optim, TensorDataset, torch, Trainer });
console.log(`slope ${slope.toFixed(2)}`);
