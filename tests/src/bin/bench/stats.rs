//! Order statistics, which assume nothing about the shape of the noise.

use std::fmt;

/// A median, and its 95% confidence interval if there are enough values for one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub median: f64,
    interval: Option<(f64, f64)>,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Self {
        let values = sorted(values);
        let last = values.len() - 1;
        Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            interval: outliers(values.len()).map(|skip| (values[skip], values[last - skip])),
        }
    }

    /// Of the ratios within each round.
    pub fn of_ratio(ours: &[f64], theirs: &[f64]) -> Self {
        Self::of(&paired(ours, theirs, |ours, theirs| ours / theirs))
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.2}", self.median)?;
        self.interval.map_or(Ok(()), |(low, high)| write!(f, " [{low:.2}, {high:.2}]"))
    }
}

pub fn median(values: &[f64]) -> f64 {
    Estimate::of(values).median
}

pub fn paired(left: &[f64], right: &[f64], combine: fn(f64, f64) -> f64) -> Vec<f64> {
    assert_eq!(left.len(), right.len());
    left.iter().zip(right).map(|(&left, &right)| combine(left, right)).collect()
}

/// By nearest rank, so it is always a value that was seen.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    sorted(values)[(values.len() * percent).div_ceil(100).max(1) - 1]
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

/// How many values the interval may leave out at each end. The number that fall below the true
/// median is binomial, and each tail may hold 2.5% of that distribution.
fn outliers(count: usize) -> Option<usize> {
    let (mut log_chance, mut tail) = (count as f64 * 0.5_f64.ln(), 0.0);
    let is_unlikely = |&below: &usize| {
        tail += log_chance.exp();
        log_chance += ((count - below) as f64 / (below + 1) as f64).ln();
        tail <= 0.025
    };
    (0..count).take_while(is_unlikely).last()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(count: u32) -> Vec<f64> {
        (1..=count).rev().map(f64::from).collect()
    }

    #[test]
    fn intervals_have_the_ranks_of_the_sign_test() {
        for (count, shown) in [
            (1, "1.00"),
            (5, "3.00"),
            (6, "3.50 [1.00, 6.00]"),
            (20, "10.50 [6.00, 15.00]"),
            (100, "50.50 [40.00, 61.00]"),
            (2000, "1000.50 [956.00, 1045.00]"),
        ] {
            assert_eq!(Estimate::of(&ranks(count)).to_string(), shown);
        }
    }

    #[test]
    fn an_interval_covers_the_true_median_19_times_in_20() {
        let mut random = fastrand::Rng::with_seed(1);
        let covered = (0..2000).filter(|_| {
            let skewed: Vec<_> = (0..200).map(|_| random.f64().powi(3)).collect();
            let (low, high) = Estimate::of(&skewed).interval.unwrap();
            (low..high).contains(&0.125)
        });
        assert!((1890..1950).contains(&covered.count()));
    }

    #[test]
    fn a_ratio_is_taken_within_each_round() {
        assert_eq!(Estimate::of_ratio(&[2.0, 20.0, 30.0], &[1.0, 10.0, 2.0]).median, 2.0);
    }

    #[test]
    fn a_percentile_is_the_nearest_rank_upwards() {
        assert_eq!([0, 50, 99, 100].map(|p| percentile(&ranks(200), p)), [1., 100., 198., 200.]);
        assert_eq!(percentile(&ranks(5), 99), 5.0);
    }
}
