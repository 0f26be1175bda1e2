//! The table of results: each figure's median over the runs, its spread, and its target.

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtMost(f64),
    AtLeast(f64),
    Under(f64),
}

pub fn begin() {
    println!("| work | figure | median | least to most | target |");
    println!("| --- | --- | --- | --- | --- |");
}

/// The rows of one piece of work, in the order in which they were first measured.
#[derive(Default)]
pub struct Figures(Vec<(String, Target, Vec<f64>)>);

impl Figures {
    pub fn add(&mut self, figure: impl Into<String>, value: f64, target: Target) {
        let figure = figure.into();
        match self.0.iter_mut().find(|(name, ..)| *name == figure) {
            Some((.., values)) => values.push(value),
            None => self.0.push((figure, target, vec![value])),
        }
    }

    pub fn print(self, work: &str) {
        for (figure, target, mut values) in self.0 {
            values.sort_by(f64::total_cmp);
            let last = values.len() - 1;
            let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
            let judge = |words, bound, is_met| {
                format!("{words} {bound}{}", if is_met { "" } else { ": **missed**" })
            };
            let target = match target {
                Target::None => String::new(),
                Target::AtMost(bound) => judge("at most", bound, median <= bound),
                Target::AtLeast(bound) => judge("at least", bound, median >= bound),
                Target::Under(bound) => judge("under", bound, median < bound),
            };
            let [median, least, most] = [median, values[0], values[last]].map(|value| {
                let digits = match median.abs() {
                    _ if values.iter().all(|value| value.fract() == 0.0) => 0,
                    100.0.. => 0,
                    10.0.. => 1,
                    2.0.. => 2,
                    _ => 3,
                };
                format!("{value:.digits$}")
            });
            println!("| {work} | {figure} | {median} | {least} to {most} | {target} |");
        }
    }
}

pub fn number(count: usize) -> f64 {
    u32::try_from(count).unwrap().into()
}
