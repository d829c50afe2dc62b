statement: "Held-out features that are predicted to be clean have less collateral for their effect on fresh contexts than those predicted to be messy, at p < 0.05."
source: "Duan, arXiv:2606.08365, abstract (GPT-2 gains most cleanly, and Llama mainly on collateral)"
group: paper
studies: [gpt2-small, gpt2-mini, llama-3.1-8b]
statistic: {groups: screen, y: fresh_collateral_per_effect}
holds: {p_below: 0.05, sign: negative}
