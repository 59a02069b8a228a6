// Files and travel: PyTorch's archives, safetensors, and objects sent to other threads and processes.
export { writeAtomically, type Contents } from './atomic-write';
export { defineTravel, registerBuiltIns, type Class, type TravelRules } from './built-ins';
