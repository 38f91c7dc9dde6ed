//! One client of several regions: its limit, the calls that it makes, and what it has been promised.

use std::{cell::Cell, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use weir::decision::{Amounts, Ask, Call, Intent, UsageReport};

use super::Regions;
use crate::{
    client::{MOST_IN_AN_UNCERTAIN_WRITE, PATIENCE},
    faults::millis,
};

/// These limits are too large to reach, and serve as the client's accounts.
const ACCOUNTS: &str = "
  month: { quota: 1000000000000/month }
  tokens: { quota: 1000000000000/month, meter: tokens }";
const MOST_TOKENS: u64 = 120;
/// A region takes this long to find that it is cut off, by a clock that counts milliseconds.
const DETECTION: Duration = Duration::from_millis(2_002);
/// A flood calls each region this often.
const FLOOD_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Client {
    domain: String,
    limit: String,
    /// The limit has room for so many calls.
    size: u64,
    /// The time between two of its calls, unless it floods.
    pause: Duration,
    /// Each region gets calls in proportion to its weight.
    weights: Vec<u32>,
    /// It makes no refunds or reservations, and has no idempotency keys.
    is_plain: bool,
    /// The calls that were admitted and not refunded.
    hits: Cell<u64>,
    /// The tokens that were settled.
    tokens: Cell<u64>,
}

impl Client {
    /// Makes a client that uses four fifths of its limit at most.
    pub fn steady(regions: usize) -> Self {
        let pause = fastrand::u64(150..400);
        let size = (5_000 * 5 / 4) / pause + 2;
        let limit = match fastrand::u8(..3) {
            0 => format!("rate: {size}/5s"),
            1 => format!("rate: {size}/5s, burst: {size}"),
            _ => format!("quota: {}/min", 12 * size),
        };
        Self { is_plain: fastrand::u8(..3) == 0, ..Self::new(regions, limit, size, pause) }
    }

    /// Makes a client none of whose usage comes back within a story.
    pub fn flooding(regions: usize) -> Self {
        let size = fastrand::u64(30..45);
        let limit = match fastrand::u8(..3) {
            0 => format!("rate: {size}/day"),
            1 => format!("rate: 1/day, burst: {size}"),
            _ => format!("quota: {size}/day"),
        };
        Self::new(regions, limit, size, 10)
    }

    fn new(regions: usize, limit: String, size: u64, pause: u64) -> Self {
        Self {
            domain: format!("client-{}", fastrand::u32(..)),
            limit,
            size,
            pause: Duration::from_millis(pause),
            weights: (0..regions).map(|_| fastrand::choice([1, 10, 10, 100]).unwrap()).collect(),
            is_plain: true,
            hits: Cell::default(),
            tokens: Cell::default(),
        }
    }

    pub fn policy(&self) -> String {
        format!("---\ndomain: {}\nlimits:{ACCOUNTS}\n  tested: {{ {} }}\n", self.domain, self.limit)
    }

    fn call<'a>(&'a self, intent: Intent<'a>) -> Call<'a> {
        let attributes = [("tenant", "acme")].into_iter().collect();
        Call { timeout: Some(PATIENCE), ..Call::new(&self.domain, attributes, intent) }
    }

    fn next_region(&self, regions: &Regions<'_>) -> usize {
        let open = (0..self.weights.len()).filter(|it| regions.drained.get() != Some(*it));
        let lots = open.flat_map(|it| std::iter::repeat_n(it, self.weights[it] as usize));
        lots.clone().nth(fastrand::usize(..lots.count())).unwrap()
    }

    /// Makes one call, and says whether it was admitted.
    async fn send(&self, regions: &Regions<'_>, region: usize, call: Call<'_>) -> bool {
        let (fleet, began, name) = (&regions.fleets[region], Instant::now(), &self.domain);
        let decision = fleet.decide(fleet.any_running(), &call).await.unwrap();
        let (took, may_be_degraded) = (began.elapsed(), regions.may_be_degraded.get().holds());
        // The region's own Redis answers in no time, so any wait is for something else.
        let longest = if may_be_degraded { PATIENCE } else { Duration::ZERO };
        assert!(took <= longest, "{name}: a call in region {region} took {took:?}");
        assert!(may_be_degraded || !decision.is_degraded(), "{name}: decided without Redis");
        // While all regions hear each other, every client keeps within its limit.
        if !regions.may_be_cut_off.get().holds() {
            let refusal = decision.limits.iter().map(|it| it.reading).find(|it| it.refuses());
            assert_eq!(refusal, None, "region {region} refused {self:?}");
            assert!(!fleet.has_cut_off_peer(), "region {region} takes a peer to be cut off");
            regions.count("calls that had to pass", true);
        }
        decision.refused_by().is_none()
    }

    /// Asks for one hit. Unless the client is plain, it may then have that refunded, or settle the
    /// tokens that it has reserved, in any region.
    async fn ask(&self, regions: &Regions<'_>, region: usize) -> bool {
        let (id, one_in) =
            (fastrand::u64(..).to_string(), |n| !self.is_plain && fastrand::u8(..n) == 0);
        let estimate = one_in(3).then(|| ("tokens".into(), fastrand::u64(1..MOST_TOKENS)));
        let reservation = estimate.is_some().then(|| id.as_str().into());
        let meters = Amounts(estimate.into_iter().collect());
        let ask = Ask { hits: Some(1), meters, reservation: reservation.clone(), ..Ask::default() };
        let once = |step| one_in(2).then(|| Arc::from(format!("{step} {id}")));
        let call = Call { idempotency_key: once("ask"), ..self.call(Intent::Ask(ask)) };
        if !self.send(regions, region, call).await {
            return false;
        }
        self.hits.update(|hits| hits + 1);

        let (report, reporter) = if reservation.is_some() {
            let (tokens, reporter) = (fastrand::u64(..MOST_TOKENS), self.next_region(regions));
            self.tokens.update(|sum| sum + tokens);
            regions.count("settlements elsewhere", reporter != region);
            let spent = Amounts(vec![("tokens".into(), tokens)]);
            (
                UsageReport { spent, reservation, was_granted: true, ..UsageReport::default() },
                reporter,
            )
        } else if one_in(4) {
            self.hits.update(|hits| hits - 1);
            regions.count("refunds", true);
            (UsageReport { refunded_hits: 1, ..UsageReport::default() }, region)
        } else {
            return true;
        };
        sleep(millis(100)).await;
        let call = Call { idempotency_key: once("report"), ..self.call(Intent::Report(report)) };
        self.send(regions, reporter, call).await
    }

    pub async fn call_until(&self, regions: &Regions<'_>, is_over: &Cell<bool>) {
        while !is_over.get() {
            tokio::join!(biased; self.ask(regions, self.next_region(regions)), sleep(self.pause));
        }
    }

    /// Uses a little of the limit, from which the regions take their shares.
    pub async fn warm_up(&self, regions: &Regions<'_>) {
        for _ in 0..fastrand::u8(..6) {
            self.ask(regions, self.next_region(regions)).await;
            sleep(self.pause).await;
        }
    }

    /// Asks each region for the whole limit, as far as a partition of this length leaves time. With
    /// `is_known_to_all`, every region fails to hear some other.
    pub async fn flood(&self, regions: &Regions<'_>, length: Duration, is_known_to_all: bool) {
        let (began, left) = (Instant::now(), self.size - self.hits.get());
        let count = regions.fleets.len() as u64;
        // Most floods begin once the partition is known, since the others have a wide allowance.
        sleep(if fastrand::u8(..4) == 0 { Duration::ZERO } else { DETECTION.min(length) }).await;
        let (mut rounds, mut early, mut got) = (0, 0, 0);
        while rounds < self.size && began.elapsed() < length {
            let calls = join_all((0..regions.fleets.len()).map(|region| self.ask(regions, region)));
            let admitted = calls.await.into_iter().map(u64::from).sum::<u64>();
            early += if began.elapsed() < DETECTION { admitted } else { 0 };
            (rounds, got) = (rounds + 1, got + admitted);
            sleep(FLOOD_PAUSE).await;
        }
        // One region has at most all of the limit, and the others an even share each. Each may round
        // its share up by one call.
        let all_shares = left + left * (count - 1) / count + count;
        let most = if is_known_to_all { all_shares } else { 2 * left - 1 };
        assert!(got <= most + early, "got {got} of {left}, {early} of them at first: {self:?}");
        if rounds == self.size {
            assert!(got + count >= left, "got only {got} of {left}: {self:?}");
            regions.count("whole floods", true);
        }
    }

    pub async fn check_accounts(&self, regions: &Regions<'_>, uncertain: u64) {
        for (region, fleet) in regions.fleets.iter().enumerate() {
            let (call, name) = (self.call(Intent::Usage), &self.domain);
            let usage = fleet.decide(0, &call).await.unwrap();
            assert!(!usage.is_degraded(), "{name}: Redis does not decide again");
            let accounts = [
                ("month", self.hits.get(), MOST_IN_AN_UNCERTAIN_WRITE),
                ("tokens", self.tokens.get(), MOST_TOKENS),
            ];
            for (account, admitted, most_at_once) in accounts {
                let state = usage.limits.iter().find(|it| &*it.rule.name == account).unwrap();
                let charged = state.reading.used;
                assert!(
                    charged.abs_diff(admitted) <= uncertain * most_at_once,
                    "{name}: region {region} has charged `{account}` {charged} for {admitted}, with \
                     {uncertain} uncertain"
                );
            }
        }
    }
}
