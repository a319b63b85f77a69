# The recommended study of MEG-MASC: the full transcripts, no baseline or clipping, the sign-flip test,
# and the controls that docs/controls.md explains.
name: Word context in MEG-MASC
out: ../runs/meg_masc

data:
  bids: ../../meg-masc                          # your copy of MEG-MASC
  transcripts: bids::stimuli/text_with_wordlists
  score: {condition: sentence}                  # word lists give context, but are not scored

features:
  timing: {kind: timing}
  length: {kind: length}
  frequency: {kind: frequency}
  speaker: {kind: columns, names: [voice, speech_rate]}
  audio: {kind: audio, root: bids::stimuli, optional: true}

models:
  nuisance: {kind: stack, of: [timing, length, frequency, audio, speaker]}
  pos: {kind: pos, beyond: nuisance}
  dep: {kind: dep, beyond: nuisance}
  surprisal: {kind: surprisal, beyond: nuisance}
  past{context}: {kind: contextual, direction: past, context: [1, 5, 20], beyond: nuisance}
  future5: {kind: contextual, direction: future, context: 5, beyond: nuisance}
  untrained: {kind: contextual, context: 5, untrained: true, beyond: nuisance}
  random: {kind: random, beyond: nuisance}
  past5_pca50: {kind: contextual, context: 5, components: 50, beyond: nuisance}
  joint: {kind: joint, of: [past5, nuisance], partition: true}

encoding:
  ceiling: true

test:
  n_permutations: 10000
  clusters: true
  correction: cluster
  compare: [[past5, past1], [past5, future5], [past5, untrained], [past5, random], [joint, nuisance]]
