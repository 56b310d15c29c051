// SPDX-License-Identifier: GPL-2.0

//! Evaluates the expression of one of perf's metrics.

pub struct Formula<'a> {
    rest: &'a str,
    value_of: &'a dyn Fn(&str) -> Option<f64>,
}

/// The binary operators, from those that bind least.
const LEVELS: [&str; 3] = ["<>", "+-", "*/"];

impl<'a> Formula<'a> {
    /// `None` if `value_of` does not know a name.
    pub fn evaluate(text: &'a str, value_of: &'a dyn Fn(&str) -> Option<f64>) -> Option<f64> {
        let mut formula = Self {
            rest: text,
            value_of,
        };
        let value = formula.choice()?;
        assert_eq!(formula.rest.trim(), "", "in {text}");
        Some(value)
    }

    fn take(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn choice(&mut self) -> Option<f64> {
        let first = self.binary(0)?;
        if !self.take("if ") {
            return Some(first);
        }
        let condition = self.binary(0)?;
        assert!(self.take("else "));
        let second = self.choice()?;
        Some(if condition != 0.0 { first } else { second })
    }

    fn binary(&mut self, level: usize) -> Option<f64> {
        let Some(operators) = LEVELS.get(level) else {
            return self.operand();
        };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.chars().find(|own| self.take(&own.to_string())) {
            let right = self.binary(level + 1)?;
            left = match operator {
                '<' => f64::from(left < right),
                '>' => f64::from(left > right),
                '+' => left + right,
                '-' => left - right,
                '*' => left * right,
                _ => left / right,
            };
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<f64> {
        let function = ["(", "min(", "max(", "d_ratio("]
            .into_iter()
            .find(|own| self.take(own));
        let Some(function) = function else {
            let (text, mut is_escaped) = (self.rest.trim_start(), false);
            let is_end =
                |c: char| !std::mem::replace(&mut is_escaped, c == '\\') && " (),".contains(c);
            let word;
            (word, self.rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
            return word
                .parse()
                .ok()
                .or_else(|| (self.value_of)(&word.replace('\\', "")));
        };
        let first = self.choice()?;
        let second = if self.take(",") { self.choice()? } else { 0.0 };
        assert!(self.take(")"), "before {}", self.rest);
        Some(match function {
            "(" => first,
            "min(" => first.min(second),
            "max(" => first.max(second),
            _ if second == 0.0 => 0.0,
            _ => first / second,
        })
    }
}
