//! A few seeds, for every change.

use dotroute_chaos::checker;
use dotroute_simulation::simulate;

#[test]
fn no_promise_is_broken() {
    let (mut lapses, mut repeats, mut state_losses, mut unsure, mut dead) = (0, 0, 0, 0, 0);
    for seed in 0..8 {
        let summary = checker::check(simulate(seed));
        assert!(summary.violations.is_empty(), "seed {seed}\n{summary}");
        lapses += summary.lapses;
        repeats += summary.repeats;
        state_losses += summary.state_losses;
        unsure += summary.unsure;
        dead += summary.dead_letters;
    }
    let met = [lapses, repeats, state_losses, unsure, dead];
    assert!(met.iter().all(|&count| count > 0), "the faults were too mild: {met:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let history = |seed| format!("{:?}", simulate(seed));
    let first = history(3);
    assert!(first == history(3));
    assert!(first != history(4));
}
