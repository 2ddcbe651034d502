// TRANSITIONAL
export function openRecords(): void {}
